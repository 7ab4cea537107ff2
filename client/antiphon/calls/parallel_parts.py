"""Transcribes the parts of one recording side by side, so that the services batch them."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator

from antiphon.audio.channels import Block
from antiphon.audio.source import AudioSource
from antiphon.calls.pipeline import Pipeline
from antiphon.calls.recognizer import Progress, Recognizer
from antiphon.frames import SAMPLE_RATE, Samples
from antiphon.results import Event, Marker, retimed
from antiphon.transcription.parts import Span, Spoken, cut_into_parts, join
from antiphon.transport.priority import Priority

_REPORT_EVERY = 1.0  # seconds of a part


async def hear_in_parts(
    recognizer: Recognizer, source: AudioSource, priority: Priority, at_once: int
) -> AsyncGenerator[Progress, None]:
    """The recording's words in order. Only the parts that are running are held in memory."""
    async with recognizer.new_pipeline(priority) as pipeline:
        pipeline.start(_Parts(recognizer, source, pipeline, at_once).run())
        async for progress in pipeline.results():
            yield progress


class _Parts:
    """The parts of one recording, from being cut to being joined."""

    def __init__(
        self, recognizer: Recognizer, source: AudioSource, pipeline: Pipeline, at_once: int
    ) -> None:
        self._recognizer = recognizer
        self._source = source
        self._pipeline = pipeline
        self._at_once = at_once
        self._room = asyncio.Semaphore(at_once)
        self._finished: dict[int, tuple[Span, Spoken]] = {}  # that wait for an earlier part
        self._joined = 0  # parts
        self._unsettled: Spoken = []  # of the last of those
        self._end = 0.0  # of that part
        self._seam = 0.0
        self._seconds = 0.0  # transcribed, in all the parts

    async def run(self) -> None:
        at_once, count = self._at_once, 0
        parts = cut_into_parts(self._source, min(at_once, self._recognizer.slots or at_once))
        async with contextlib.aclosing(parts):
            async for span, samples in parts:
                await self._room.acquire()
                self._pipeline.start(self._hear(count, span, samples))
                count += 1
        for _ in range(at_once):
            await self._room.acquire()
        self._seconds = self._seam = math.inf
        await self._report(self._unsettled)
        self._pipeline.end()

    async def _hear(self, index: int, span: Span, samples: Samples) -> None:
        audio = AudioSource(Block(samples[None], SAMPLE_RATE).split(), None, "pcm16")
        spoken: Spoken = []
        reported = 0.0
        call = self._recognizer.hear(audio, self._pipeline.priority, takes_turns=True)
        async with contextlib.aclosing(call):
            async for _, events, seconds, _ in call:
                spoken += [retimed(e, span.place) for e in events if not isinstance(e, Marker)]
                if seconds >= reported + _REPORT_EVERY:
                    self._seconds += (seconds - reported) * span.own_share
                    reported = seconds
                    await self._report([])
        self._finished[index] = span, spoken
        await self._report(self._join_finished())
        self._room.release()

    def _join_finished(self) -> Spoken:
        settled: Spoken = []
        while self._joined in self._finished:
            span, spoken = self._finished.pop(self._joined)
            if self._joined:
                kept, spoken, self._seam = join(self._unsettled, spoken, span.cut, self._end)
                settled += kept
            self._joined, self._unsettled, self._end = self._joined + 1, spoken, span.end
        return settled

    async def _report(self, spoken: Spoken) -> None:
        events: list[Event] = [retimed(event, self._on_clock) for event in spoken]
        seconds, settled = self._on_clock(self._seconds), self._on_clock(self._seam)
        self._pipeline.deliver(Progress(None, events, seconds, settled))
        await self._pipeline.admit()

    def _on_clock(self, seconds: float) -> float:
        return round(self._source.timeline.read(min(seconds, self._source.seconds)), 3)
