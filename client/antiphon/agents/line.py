"""An agent's line: the caller's frames and markers, and the pace at which they are taken."""

import contextlib
import math
import time
from collections import deque
from typing import Any

from antiphon.agents.changes import Changes
from antiphon.audio.source import AudioSource
from antiphon.calls.feeder import STALL
from antiphon.frames import FRAME_SECONDS, Samples, silent_frame
from antiphon.results import Marker

_READ_AHEAD = 4  # frames
# In seconds.
_LONGEST_BLOCK = 1.0  # of audio that a live sender may send at a time
_CUSHION = 0.24  # by which speech runs ahead of real time, when no input sets its pace
_CATCHING_UP = 0.5  # of late input that is taken without waiting


class Line:
    """Reads the source in a task of its own, so that the call goes on if the source stalls."""

    def __init__(self, source: AudioSource, changes: Changes) -> None:
        self.items: deque[Samples | Marker] = deque()
        self.has_ended = False
        self._source, self._changes = source, changes

    def take_marker(self) -> Marker | None:
        """The next item, if it is a marker."""
        return self._take() if self.items and isinstance(self.items[0], Marker) else None

    def take_frame(self) -> Samples:
        """The next item, which must be no marker. A line that has ended gives silence."""
        return self._take() if self.items else silent_frame()

    def _take(self) -> Any:
        self._changes.notify()
        return self.items.popleft()

    async def read(self) -> None:
        async with contextlib.aclosing(self._source.whole_frames_and_markers()) as items:
            async for item in items:
                if isinstance(item, Marker) and item.flush:
                    self.items.extend(self._source.flush())
                self.items.append(item)
                self._changes.notify()
                await self._changes.until(lambda: len(self.items) < _READ_AHEAD)
        self.items.extend(self._source.flush())
        self.has_ended = True
        self._changes.notify()


class Pace:
    """Keeps real time, for a line that is faster than that or has stalled."""

    def __init__(self) -> None:
        self._due = math.inf  # when the next frame would come, if the line were live
        self._sent_until = time.monotonic()  # when the input so far would end, if played live
        self._grace = STALL

    @property
    def until_due(self) -> float:
        """Seconds by which the next frame is early."""
        return min(self._due - time.monotonic(), FRAME_SECONDS)

    @property
    def until_stalled(self) -> float:
        """Seconds after which a frame of silence stands in for the line's next."""
        return self._sent_until + self._grace - time.monotonic()

    def count_frame(self, is_supplied: bool) -> None:
        now = time.monotonic()
        self._due = min(max(self._due, now - _CATCHING_UP), now) + FRAME_SECONDS
        earliest, self._grace = (now - _CUSHION, 0.0) if is_supplied else (now, STALL)
        self._sent_until = (
            min(max(self._sent_until, earliest), now + _LONGEST_BLOCK) + FRAME_SECONDS
        )

    def expect_no_more(self) -> None:
        """The caller is waiting for an answer, and may send nothing until it has one."""
        self._sent_until, self._grace = time.monotonic() - _CUSHION, 0.0
