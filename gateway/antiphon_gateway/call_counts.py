"""How many calls each key has at present, in all of a gateway's workers."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from antiphon_runtime.access.call_counts import CallCounts, check_limit
from antiphon_runtime.access.keys import Key


class SharedCallCounts(CallCounts):
    """Each call is an empty file, named for its worker, so that a dead worker's can be removed."""

    def __init__(self, folder: str) -> None:
        self._folder, self._numbers = Path(folder), itertools.count()
        self._lock = FileLock(self._folder / ".lock")

    @contextlib.contextmanager
    def admit(self, key: Key) -> Iterator[None]:
        call = self._folder / key.name / f"{os.getpid()}-{next(self._numbers)}"
        with self._lock.acquire(poll_interval=0.0005):
            call.parent.mkdir(exist_ok=True)
            if key.max_calls is not None:
                check_limit(key, len(list(call.parent.iterdir())))
            call.touch()
        try:
            yield
        finally:
            call.unlink(missing_ok=True)

    def forget_worker(self, process_id: int | None) -> None:
        for call in self._folder.glob(f"*/{process_id}-*"):
            call.unlink()
