"""Supplies the silence that brings a speech-to-text model's delayed text out."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator

from antiphon.audio.source import AudioSource
from antiphon.frames import FRAME_RATE, Samples, silence
from antiphon.results import Marker
from antiphon.transcription.transcriber import Transcriber

# Seconds without a frame after which a source is taken to be waiting for its markers. It is longer
# than the gaps of live audio, where inserted silence could cut a word.
STALL = 0.4


async def flushed(
    frames: AsyncGenerator[Samples, None], count: int
) -> AsyncGenerator[Samples, None]:
    """The frames, and then `count` of silence."""
    async with contextlib.aclosing(frames):
        async for frame in frames:
            yield frame
    for frame in silence(count):
        yield frame


class Feeder:
    """Reads a source that may hold markers, and tells the transcriber what it inserts."""

    def __init__(self, source: AudioSource, transcriber: Transcriber) -> None:
        self._source = source
        self._transcriber = transcriber
        self._sent = 0  # frames
        self._supplied = 0.0  # seconds of silence among them

    def frames(self) -> AsyncGenerator[Samples, None]:
        return flushed(self._frames(), self._transcriber.flush_frames)

    async def _frames(self) -> AsyncGenerator[Samples, None]:
        items = self._source.whole_frames_and_markers()
        while True:
            upcoming = asyncio.ensure_future(anext(items, None))
            try:
                if self._markers_need_frames():
                    await asyncio.wait([upcoming], timeout=STALL)
                    if not upcoming.done():
                        for frame in self._silence_for_markers():
                            yield frame
                item = await upcoming
            finally:
                upcoming.cancel()
            if item is None:
                break
            if isinstance(item, Marker):
                self._transcriber.expect(item, self._heard)
                for frame in self._silence_for_markers() if item.flush else ():
                    yield frame
            else:
                self._sent += 1
                yield item
        self._transcriber.clock.stand_still(self._heard, math.inf)
        for frame in self._source.flush():
            yield frame

    @property
    def _heard(self) -> float:
        """Where the source has got to, on the model's clock."""
        return self._source.seconds + self._supplied

    def _markers_need_frames(self) -> bool:
        return self._transcriber.frames_for_markers > self._sent

    def _silence_for_markers(self) -> list[Samples]:
        if not self._markers_need_frames():
            return []
        rest = self._source.flush()
        missing = max(0, self._transcriber.frames_for_markers - self._sent - len(rest))
        self._sent += len(rest) + missing
        start, end = self._heard, self._sent / FRAME_RATE
        self._transcriber.clock.stand_still(start, end)
        self._supplied += end - start
        return [*rest, *silence(missing)]
