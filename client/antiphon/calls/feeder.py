"""Feeds a model the caller's audio, with all the silence that the model needs around and in it."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator

from antiphon.audio.source import AudioSource
from antiphon.frames import FRAME_RATE, Samples, silence
from antiphon.results import Marker
from antiphon.transcription.transcriber import Transcriber
from antiphon.transport.routing import LmInfo
from antiphon.v1 import lm_pb2

# Seconds without a frame after which a source is taken to be waiting for its markers. It is longer
# than the gaps of live audio, where inserted silence could cut a word.
STALL = 0.4


class Feeder:
    """Adds silence before and after the audio.

    A speech-to-text model may need some to start on, and its delayed text comes out only with more
    input. So does the end of a translation.
    """

    def __init__(
        self, lm: LmInfo, audio: AsyncGenerator[Samples, None], stt: LmInfo | None = None
    ) -> None:
        """`stt` is a second model that hears the same frames."""
        self.end_of_input = math.inf  # for a translation, the index of the frame that says so
        self._lm = lm
        self._unanswered = max(0, lm.output_delay - 1)  # frames, which the first chunk waits for
        self._prefix = (stt or lm).transcription.prefix_frames
        self._flush = lm.transcription.flush_frames
        if stt:  # whose last words need chunks to come in
            self._flush = max(1, stt.transcription.flush_frames) + self._unanswered
        self._audio = audio
        self._last_answer = math.inf

    async def frames(self, max_chunks: int | None) -> AsyncGenerator[Samples, None]:
        """Stops once there are enough for `max_chunks`, as a live source may never give another."""
        lm, sent = self._lm, 0
        enough = (max_chunks or math.inf) + self._unanswered
        for frame in silence(self._prefix):
            yield frame
        async with contextlib.aclosing(self._audio):
            async for frame in self._audio:
                yield frame
                if (sent := sent + 1) == enough:
                    return
        tail = max(self._flush, lm.translation.max_tail_frames)
        self._last_answer = sent + tail - 1
        if lm.HasField("translation"):
            self.end_of_input, self._last_answer = sent, sent + tail
        for frame in silence(int(min(tail, enough - sent))):
            yield frame

    def ends_early(self, answer: lm_pb2.GeneratedFrame) -> bool:
        """Whether a translation is over, so that the rest of the silence is not needed."""
        is_end = answer.text_token == self._lm.translation.end_token
        return is_end and answer.index >= self.end_of_input + self._flush

    def ends_with(self, answer: lm_pb2.GeneratedFrame) -> bool:
        """Whether this answers the last of the silence that a second model needs."""
        return answer.index == self._last_answer


class MarkerFeeder(Feeder):
    """Also adds the silence that brings markers back, and tells the transcriber where it is."""

    def __init__(
        self, lm: LmInfo, source: AudioSource, transcriber: Transcriber, stt: LmInfo | None = None
    ) -> None:
        super().__init__(lm, self._audio_and_silence(), stt)
        self._source = source
        self._transcriber = transcriber
        transcriber.recording = source.timeline
        self._sent = 0  # frames
        self._supplied = 0.0  # seconds of silence among them

    async def _audio_and_silence(self) -> AsyncGenerator[Samples, None]:
        items = self._source.whole_frames_and_markers()
        while True:
            if self._markers_need_frames():
                upcoming = asyncio.ensure_future(anext(items, None))
                try:
                    await asyncio.wait([upcoming], timeout=STALL)
                    for frame in () if upcoming.done() else self._silence_for_markers():
                        yield frame
                    item = await upcoming
                finally:
                    upcoming.cancel()
            else:
                item = await anext(items, None)
            if item is None:
                break
            if isinstance(item, Marker):
                self._transcriber.expect(item, self._heard)
                for frame in self._silence_for_markers() if item.flush else ():
                    yield frame
            else:
                self._sent += 1
                yield item
        self._transcriber.leave_out(self._heard, math.inf)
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
        self._transcriber.leave_out(start, end)
        self._supplied += end - start
        return [*rest, *silence(missing)]
