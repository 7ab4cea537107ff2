"""Callers who talk or listen in real time, and how late each of their frames is."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from antiphon import FRAME_RATE, AsyncCodec, AsyncSession, Busy
from antiphon.frames import Samples
from antiphon.threads import run_blocking

_TEXT = "Baba dada gaga. Kaka lala mama nana. " * 1000
_GRACE = 5.0  # seconds behind, after which a caller gives up
_HEAD_START = 3.0  # seconds, for the streams that run beside the callers

# Opens a call, given its microphone. Without one, the call is one that takes all it can get.
_Call: TypeAlias = Callable[[AsyncIterator[Samples] | None], AsyncGenerator[Any, None]]


@dataclass(frozen=True)
class Load:
    """The services to call, and what each caller sends."""

    codec: str | None
    lm: str | None
    audio: Samples  # [frames, 1920], which each caller loops from a place of its own
    frames: int  # how many of each call's frames are timed
    codec_only: bool = False  # each frame is encoded, and its codes are decoded
    spread: float = 0  # seconds over which the callers come
    beside: int = 0  # senders with no pacing, or long texts


@dataclass
class Outcome:
    """One caller's times, in seconds."""

    first: float = 0  # until its first answer, or its refusal
    is_refused: bool = False
    latencies: list[float] = field(default_factory=list)  # one that gave up has fewer


def run_callers(load: Load, callers: range, total: int) -> list[Outcome]:
    async def run() -> list[Outcome]:
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
            call, lead = await _connect(stack, load)
            beside = range(callers.start, load.beside, callers.step)
            others = [group.create_task(_rush(call)) for _ in beside]
            await asyncio.sleep(_HEAD_START * bool(load.beside))
            everyone = asyncio.Barrier(1 if load.spread else len(callers))
            calls = [_Caller(load, everyone, n / total).run(call, lead) for n in callers]
            outcomes = await asyncio.gather(*map(group.create_task, calls))
            for other in others:
                other.cancel()
        return outcomes

    try:
        return run_blocking(run())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _connect(stack: contextlib.AsyncExitStack, load: Load) -> tuple[_Call, int | None]:
    """How to call, and how many frames the first answer takes; None if the model speaks a text."""

    def unpaced() -> Any:
        return itertools.cycle(load.audio)

    if load.codec_only:
        await (codec := await stack.enter_async_context(AsyncCodec(load.codec))).info()
        return lambda audio: codec.decode_stream(codec.encode_stream(audio or unpaced())), 1
    session = await stack.enter_async_context(AsyncSession(load.codec, load.lm))
    if (lm := (await session.info()).lm).HasField("speech"):
        return lambda audio: session.speak(_TEXT, bulk=audio is None), None
    return lambda audio: session.stream(audio or unpaced()), max(1, lm.output_delay)


async def _rush(call: _Call) -> None:
    while True:
        with contextlib.suppress(Busy):
            async with contextlib.aclosing(call(None)) as answers:
                async for _ in answers:
                    pass
        await asyncio.sleep(0.25)


class _Caller:
    """Keeps to real time from when `everyone` has had a first answer, so joining is not timed.

    `place`, from 0 to 1, is where it comes within a frame, and within the load's spread.
    """

    def __init__(self, load: Load, everyone: asyncio.Barrier, place: float) -> None:
        self._load, self._everyone, self._place = load, everyone, place
        self._started, self._start = asyncio.Event(), 0.0

    async def run(self, call: _Call, lead: int | None) -> Outcome:
        """A latency runs from when a frame was sent, or was to be played, to its answer."""
        await asyncio.sleep(self._place * self._load.spread)
        outcome, came_at = Outcome(), time.monotonic()
        async with contextlib.aclosing(call(self._microphone(lead or 0))) as answers:
            try:
                await anext(answers)
            except Busy:
                outcome.is_refused = True
            outcome.first, latencies = time.monotonic() - came_at, outcome.latencies
            await self._everyone.wait()
            now, frame = time.monotonic(), 1 / FRAME_RATE
            self._start = now + (frame if lead is None else (self._place * frame - now) % frame)
            self._started.set()
            while not outcome.is_refused and len(latencies) < self._load.frames:
                if lead is None:
                    await asyncio.sleep(-self._lateness(len(latencies)))
                await anext(answers)
                latencies.append(max(0, self._lateness(len(latencies))))
                if latencies[-1] > _GRACE:
                    break
        return outcome

    async def _microphone(self, lead: int) -> AsyncIterator[Samples]:
        audio = self._load.audio
        frames = itertools.cycle(np.roll(audio, int(self._place * len(audio)), axis=0))
        for _ in range(lead):
            yield next(frames)
        await self._started.wait()
        for frame in itertools.count():
            await asyncio.sleep(-self._lateness(frame))
            yield next(frames)

    def _lateness(self, frame: int) -> float:
        return time.monotonic() - self._start - frame / FRAME_RATE
