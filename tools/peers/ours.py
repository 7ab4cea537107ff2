"""Antiphon, as its engines alone and through its services."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np

from antiphon import AsyncSession
from antiphon.frames import Samples
from antiphon.hosting.local import LocalServices
from antiphon_runtime.settings import Settings
from peers.timing import Job, Result, time_rounds


def codec_engines(job: Job) -> Result:
    from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
    from antiphon_runtime.devices.memory import tune_allocator_for_steps
    from loading import load_codec

    codec = load_codec(
        Settings(str(job.model), slots=job.streams, device="cpu", precision=job.codec_precision)
    )
    encoder, decoder = (
        EncoderEngine(codec.mimi, job.streams),
        DecoderEngine(codec.mimi, job.streams),
    )
    slots = list(range(job.streams))
    for slot in slots:
        encoder.reset(slot, codec.checkpoint.codebooks)
    tune_allocator_for_steps()
    return time_rounds(
        job, lambda pcm: decoder.step(slots, encoder.step(slots, list(pcm[:, None])))
    )


def lm_steps(model: Path, streams: Sequence[int], steps: int) -> list[float]:
    """The milliseconds of an int8 step for each number of streams, in the faster of two rounds."""
    from antiphon_lm.families.moshi.delays import NO_TOKEN
    from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
    from antiphon_runtime.devices.memory import tune_allocator_for_steps
    from loading import load_lm

    lm = load_lm(Settings(str(model), slots=max(streams), device="cpu", precision="int8")).model
    engine, config = LmEngine(lm, max(streams)), lm.config
    frame = Input(np.arange(config.heard_codebooks), np.full(1 + config.spoken_codebooks, NO_TOKEN))
    tune_allocator_for_steps()
    times = []
    for count in streams:
        for slot in range(count):
            engine.reset(slot, SlotOptions(config.sampling, seed=0))
        step = partial(engine.step, list(range(count)), [[frame]] * count)
        times.append(1000 * min(repeat(step, number=steps, repeat=2)) / steps)
    return times


def services(job: Job, precision: str) -> Result:
    """Every caller sends a frame and waits for its chunk, so no two frames of a call overlap."""
    flags = {"model": job.model, "precision": precision, "slots": job.streams, "device": "cpu"}
    local = LocalServices.private(
        flags | {"full-window": job.full_window, "codec-precision": job.codec_precision}
    )
    addresses = local.addresses()
    session = AsyncSession(addresses["codec"], addresses["lm"])
    inputs = [asyncio.Queue[Samples]() for _ in range(job.streams)]

    async def live(frames: asyncio.Queue[Samples]) -> AsyncIterator[Samples]:
        while True:
            yield await frames.get()

    calls = [session.stream(live(frames)) for frames in inputs]

    async def step(pcm: Samples) -> None:
        for frames, frame in zip(inputs, pcm, strict=True):
            frames.put_nowait(frame)
        await asyncio.gather(*map(anext, calls))

    async def hang_up() -> None:
        for call in calls:
            await call.aclose()

    with asyncio.Runner() as runner:
        try:
            processes = [process.pid for process in local.processes.values()]
            return time_rounds(job, lambda pcm: runner.run(step(pcm)), *processes)
        finally:
            runner.run(hang_up())
            local.stop()
