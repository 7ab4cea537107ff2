"""How many calls each key has at present."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from antiphon.errors import Busy
from antiphon_runtime.access.keys import Key


class OverLimit(Busy):
    """The caller's key has as many calls as it may."""


class CallCounts:
    """Those in this process."""

    def __init__(self) -> None:
        self.open: Counter[str] = Counter()  # by the key's name

    @contextlib.contextmanager
    def admit(self, key: Key) -> Iterator[None]:
        """Counts a call for the length of the block. Raises `OverLimit`."""
        check_limit(key, self.open[key.name])
        self.open[key.name] += 1
        try:
            yield
        finally:
            self.open[key.name] -= 1


def check_limit(key: Key, calls: int) -> None:
    if key.max_calls is not None and calls >= key.max_calls:
        raise OverLimit(f"the key {key.name} is at its limit of {key.max_calls} calls at once")
