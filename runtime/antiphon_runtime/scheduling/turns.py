"""Lets processes whose steps use every core take turns.

Two such steps at once take far longer than one after the other, as the threads of each spin while
they wait for a partner that has lost its core.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_LONGEST_WAIT, _LONGEST_LIVE_WAIT = 2.0, 0.25  # seconds; a step of files can be long
_POLL = 0.0004  # seconds; it polls, as a blocking lock has no time limit


class Turns:
    """A lock among processes, which a frozen or slow holder cannot use to stop the others."""

    def __init__(self, path: Path) -> None:
        # Whoever waits holds the queue's lock, so the holder cannot take two turns in a row.
        self._queue, self._turn = (Path(f"{path}.{name}").open("a") for name in ("queue", "turn"))  # noqa: SIM115
        self._is_patient = True

    @contextlib.contextmanager
    def taken(self, has_live_streams: Callable[[], object]) -> Iterator[bool]:
        """Yields whether it had to wait.

        After a wait in vain it goes ahead, and does not wait again until it has had a turn. It
        keeps its place in the queue meanwhile, or a holder that is only slow would never give way.
        """
        start = time.monotonic()

        def may_wait() -> bool:
            longest = _LONGEST_LIVE_WAIT if has_live_streams() else _LONGEST_WAIT
            return self._is_patient and time.monotonic() < start + longest

        self._is_patient = all(_lock(file.fileno(), may_wait) for file in (self._queue, self._turn))
        if self._is_patient:
            fcntl.flock(self._queue, fcntl.LOCK_UN)
        try:
            yield time.monotonic() >= start + _POLL
        finally:
            for file in (self._turn, self._queue):
                fcntl.flock(file, fcntl.LOCK_UN)


def _lock(descriptor: int, may_wait: Callable[[], bool]) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not may_wait():
                return False
            time.sleep(_POLL)
        else:
            return True
