"""One progress bar, on standard error, for the audio of many files."""

import sys
from collections.abc import Callable, Iterable

from tqdm import tqdm

_QUIET_SECONDS = 2  # work that is over by then shows nothing


class AudioProgress:
    def __init__(self, doing: str, durations: Iterable[float | None]) -> None:
        seconds = list(durations)
        total = sum(filter(None, seconds)) if all(seconds) else None
        self._bar = tqdm(
            desc=doing,
            total=total,
            bar_format="{l_bar}{bar:20}| {elapsed}<{remaining}" if total else "{desc}: {n:.0f} s",
            delay=_QUIET_SECONDS,
            mininterval=0.2 if sys.stderr.isatty() else 2,
            miniters=0,
            leave=False,
        )

    def tracker(self) -> Callable[[float], None]:
        """A function for one file to report its seconds so far."""
        reported = 0.0

        def report(seconds: float) -> None:
            nonlocal reported
            room = float("inf") if self._bar.total is None else self._bar.total - self._bar.n
            self._bar.update(min(seconds - reported, room))  # a header's length may be short
            reported = seconds

        return report

    def clear(self) -> None:
        """Clears the bar's line for other output. The next report draws it again."""
        if self._bar.format_dict["elapsed"] > _QUIET_SECONDS:
            self._bar.clear()

    def close(self) -> None:
        self._bar.close()
