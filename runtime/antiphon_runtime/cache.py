"""A cache with a limit in bytes."""

from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class ByteLimitedCache(Generic[Value]):
    """An LRU cache, for one thread, of values whose sizes are given beside them."""

    def __init__(self, limit: int) -> None:
        self._entries = LRUCache[Hashable, tuple[Value | None, int]](limit, itemgetter(1))

    def get(self, key: Hashable) -> Value | None:
        return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: Value | None, size: int) -> bool:
        """Stores a value, unless it is larger than the whole cache. Returns whether it did.

        Storing None reserves room for a value that is yet to be made.
        """
        if fits := size <= self._entries.maxsize:
            self._entries[key] = (value, size)
        return fits
