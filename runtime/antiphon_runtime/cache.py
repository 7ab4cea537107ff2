"""A cache with a limit in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class ByteLimitedCache(Generic[Value]):
    """Drops the least recently used values first. It is for one thread."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def make_room(self, key: Hashable, size: int) -> bool:
        """Whether a value is worth making. Evicting first keeps the limit while it is made."""
        if key in self._entries or size > self.limit:
            return False
        while self.size + size > self.limit:
            self.size -= self._entries.popitem(last=False)[1][1]
        return True

    def put(self, key: Hashable, value: Value, size: int) -> None:
        if self.make_room(key, size):
            self._entries[key] = (value, size)
            self.size += size
