"""An agent's line: the caller's frames and markers."""

import contextlib
from collections import deque
from typing import Any

from antiphon.audio.source import AudioSource
from antiphon.frames import Samples, silent_frame
from antiphon.results import Marker
from antiphon.tasks import Changes

_READ_AHEAD = 4  # frames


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
