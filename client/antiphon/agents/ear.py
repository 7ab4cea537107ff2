"""An agent's speech-to-text call, which can be hurried through the model's delay."""

import contextlib
import itertools
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import TypeAlias

from antiphon.audio.timeline import Timeline
from antiphon.calls.audio_call import AudioCall, AudioCallOptions
from antiphon.calls.context import CallContext
from antiphon.calls.feeder import Feeder
from antiphon.errors import Idle
from antiphon.frames import FRAME_RATE, FRAME_SECONDS, Samples, silence
from antiphon.results import Word
from antiphon.tasks import Changes
from antiphon.transcription.transcriber import Transcriber
from antiphon.transcription.words import LONGEST_WAIT
from antiphon.transport.routing import Route
from antiphon.v1.lm_pb2 import GenerateConfig

# Takes the time of the frame that was answered, its pause heads' probabilities, and any words.
OnAnswer: TypeAlias = Callable[[float, list[float], list[Word]], None]


class Ear:
    """All times are seconds into the call, whatever silence the model has been given meanwhile."""

    def __init__(self, context: CallContext, lm: Route, call_id: str, changes: Changes) -> None:
        Transcriber.for_model(lm.info, turns=False)  # which refuses any other kind of model
        self.model = lm.info
        self.is_open = False  # whether it has got its slots
        self.settled = 0.0  # the time before which every word is known
        self.lag = 0.0
        self._context, self._lm, self._call_id, self._changes = context, lm, call_id, changes
        self._waiting: deque[tuple[float, Samples]] = deque()  # with the time at which each starts
        self._in_flight = 0

    @property
    def backlog(self) -> int:
        """Frames that the model could have answered, and has not."""
        return max(0, len(self._waiting) + self._in_flight - max(0, self.model.output_delay - 1))

    def push(self, time: float, frame: Samples) -> None:
        self._waiting.append((time, frame))
        self._changes.notify()

    def flush(self, now: float) -> None:
        """Sends at once the silence that brings out every word so far. It takes no time."""
        for frame in silence(self.model.transcription.flush_frames + LONGEST_WAIT):
            self.push(now - FRAME_SECONDS, frame)

    async def run(self, on_answer: OnAnswer) -> None:
        """The services free the slots of a line that has stalled. Its next frame takes others."""
        while True:
            with contextlib.suppress(Idle):
                await self._listen(on_answer)
            self._in_flight = 0
            self._changes.notify()
            await self._changes.until(lambda: self._waiting)

    async def _listen(self, on_answer: OnAnswer) -> None:
        transcriber = Transcriber.for_model(self.model, turns=False)
        clock, options = transcriber.recording, AudioCallOptions(GenerateConfig())
        async with self._context.new_pipeline(self._call_id) as pipeline:
            await (
                call := AudioCall(pipeline, await self._context.codec(), self._lm, options)
            ).open()
            self.is_open = True
            self._changes.notify()
            async for chunk in call.chunks(Feeder(self.model, self._frames(clock))):
                words = [event for event in transcriber.push(chunk) if isinstance(event, Word)]
                self.settled, self.lag = max(self.settled, transcriber.settled), chunk.lag
                self._in_flight -= 1
                on_answer(clock.read(chunk.index / FRAME_RATE), chunk.pause.tolist(), words)
                self._changes.notify()

    async def _frames(self, clock: Timeline) -> AsyncGenerator[Samples, None]:
        for index in itertools.count():
            await self._changes.until(lambda: self._waiting)
            time, frame = self._waiting.popleft()
            if shift := round(time - clock.read(index / FRAME_RATE), 6):
                clock.skip(index / FRAME_RATE, shift)
            self._in_flight += 1
            yield frame
