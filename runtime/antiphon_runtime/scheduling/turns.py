"""Lets processes whose steps use every core take turns.

Two such steps at once take far longer than one after the other, as the threads of each spin while
they wait for a partner that has lost its core.
"""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_LONGEST_WAIT, _POLL = 0.25, 0.0004  # seconds; it polls, as a blocking lock has no time limit


class Turns:
    """A lock among processes, which a frozen or slow holder cannot use to stop the others."""

    def __init__(self, path: Path) -> None:
        # Whoever waits holds the queue's lock, so the holder cannot take two turns in a row.
        self._queue, self._turn = (Path(f"{path}.{name}").open("a") for name in ("queue", "turn"))  # noqa: SIM115
        self._is_patient = True

    @contextlib.contextmanager
    def taken(self) -> Iterator[bool]:
        """Yields whether it had to wait.

        After a wait in vain it goes ahead, and does not wait again until it has had a turn.
        """
        until = (start := time.monotonic()) + _LONGEST_WAIT * self._is_patient
        self._is_patient = all(_lock(file.fileno(), until) for file in (self._queue, self._turn))
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        try:
            yield time.monotonic() >= start + _POLL
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)


def _lock(descriptor: int, until: float) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= until:
                return False
            time.sleep(_POLL)
        else:
            return True
