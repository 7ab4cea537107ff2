"""Models of a real size with random weights: the default memory plan, and capacity."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from antiphon import FRAME_RATE, AsyncSession, Session, StartupError
from antiphon.frames import FRAME_SAMPLES, Samples
from antiphon_cli.load import report, trials
from antiphon_cli.load.callers import Load
from gpu_checks.check import Failed, Finding, Setup, Skipped, read_wav, require, services
from peers.timing import WARM_UP_FRAMES, Job

_TRIAL_FRAMES, _DEADLINE_MS = 60, 160
_FRAME_MS = 1000 / FRAME_RATE


def write_weights(shape: str, setup: Setup) -> Finding:
    size = sum(file.stat().st_size for file in _weights(shape, setup).iterdir())
    return Finding(f"{size / 1e6:,.0f} MB of random weights")


def default_plan(shape: str, setup: Setup) -> Finding:
    """Plain `antiphon serve` must start, and answer a recording in every slot at once."""
    with _plain_serve(_weights(shape, setup), setup) as (codec, lm):
        info = Session(codec, lm).info().lm
        require(info.device.startswith(setup.device), f"the LM chose {info.device}")
        frames, start = _frames(setup.audio), time.monotonic()
        asyncio.run(_fill_every_slot(AsyncSession(codec, lm), info.slots.total, frames))
        return Finding(
            f"{shape} in {info.precision}: all {info.slots.total} slots answered {len(frames)} "
            f"frames at once, in {time.monotonic() - start:.1f} s{_gpu_memory()}"
        )


def capacity(shape: str, slots: int, setup: Setup) -> Finding:
    """The most callers with full windows that stay in real time, in int8."""
    flags = {"model": _weights(shape, setup), "precision": "int8", "full-window": True}
    with contextlib.ExitStack() as stack:
        try:
            addresses = stack.enter_context(services(setup, flags | {"slots": slots})).addresses()
        except StartupError as error:  # a smaller GPU
            print(f"{error}\nTaking the slots that fit.")
            addresses = stack.enter_context(services(setup, flags)).addresses()
        codec, lm = Session(addresses["codec"], addresses["lm"]).info()
        most = min(lm.slots.total, codec.encode_slots.total)
        load = Load(addresses["codec"], addresses["lm"], _frames(setup.audio), _TRIAL_FRAMES)

        def run(callers: int) -> trials.Trial:
            trial = trials.run_trial(load, callers, _DEADLINE_MS)
            print(report.table_row(trial))
            time.sleep(1)  # for the slots to be freed
            return trial

        print(report.HEADING)
        done, ending = [run(1)], ""
        for trial in trials.search(run, most, first=slots // 2):
            done.append(trial)
            if time.monotonic() > setup.stop_at:
                ending = ", by the time that the search had to stop"
                break
    return Finding(
        f"{trials.capacity(done)} callers in real time in int8{ending} ({most} slots); "
        f"{done[0].p50_ms:.1f} ms a frame for one",
        list(map(asdict, done)),
    )


def peer(shape: str, slots: int, setup: Setup) -> Finding:
    """Kyutai's package in bfloat16, with no transport, on more streams until it falls behind."""
    if setup.device == "cpu":
        os.environ["NO_TORCH_COMPILE"] = "1"  # or a rehearsal would take minutes
    try:
        import moshi.models  # noqa: F401
    except ImportError as error:
        raise Skipped(f"the moshi package does not import: {error}") from error
    import torch

    from peers.references import MoshiPipeline

    model, times, ending = _weights(shape, setup), dict[int, float](), ""
    pipeline = MoshiPipeline(model, "bfloat16", setup.device)
    for streams in sorted({1, *(max(1, slots // part) for part in (8, 4, 2, 1))}):
        try:
            times[streams] = pipeline.time(_WavJob(model, setup.audio, streams, 20)).milliseconds
        except torch.OutOfMemoryError:
            ending = f"; out of memory for {streams}"
            break
        print(f"{streams} streams: {times[streams]:.1f} ms")
        if times[streams] > _FRAME_MS or time.monotonic() > setup.stop_at:
            break
    figures = ", ".join(f"{ms:.1f} for {streams}" for streams, ms in times.items())
    return Finding(
        f"ms a frame in bfloat16, by streams: {figures}{ending}",
        [{"streams": streams, "p50_ms": ms} for streams, ms in times.items()],
    )


@dataclass(frozen=True)
class _WavJob(Job):
    """A job that reads its audio without PyAV."""

    def rounds(self) -> Samples:
        shape = (WARM_UP_FRAMES + self.frames, self.streams, FRAME_SAMPLES)
        return np.resize(_frames(self.audio), shape)


def _weights(shape: str, setup: Setup) -> Path:
    from antiphon_cli.checkpoints.random_model import kept_checkpoint

    return kept_checkpoint(shape, setup.scratch)


def _frames(audio: Path) -> Samples:
    samples = read_wav(audio)
    return np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)


@contextlib.contextmanager
def _plain_serve(model: Path, setup: Setup) -> Iterator[tuple[str, str]]:
    """Gives the codec's address and the LM's."""
    flags = [f"--model={model}", "--codec-port=0", "--lm-port=0", "--log-level=warning"]
    if setup.device == "cpu":  # a small model would get more slots than a rehearsal can drive
        flags += ["--device=cpu", "--slots=8"]
    command = [sys.executable, "-m", "antiphon_cli", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            yield _await_ready(server.stderr)
        finally:
            server.terminate()


def _await_ready(lines: Iterator[str]) -> tuple[str, str]:
    """Passes the server's messages on to the log, both before and after it is ready."""
    line = ""
    for line in lines:
        sys.stdout.write(line)
        if ready := re.search(r'Ready: --codec (\S+) --lm ([^\s"]+)', line):
            threading.Thread(target=sys.stdout.writelines, args=[lines], daemon=True).start()
            return ready[1], ready[2]
    raise Failed(f"it did not start: {line.strip()}")


async def _fill_every_slot(session: AsyncSession, slots: int, frames: Samples) -> None:
    seated, all_seated = asyncio.Barrier(slots + 1), asyncio.Event()

    async def microphone() -> AsyncIterator[Samples]:
        yield frames[0]
        await all_seated.wait()
        yield frames[1:].ravel()

    async def call() -> None:
        chunks = session.stream(microphone())
        audio = [(await anext(chunks)).audio]
        await seated.wait()
        audio += [chunk.audio async for chunk in chunks]
        require(len(audio) == len(frames), f"{len(audio)} of {len(frames)} frames were answered")
        require(np.isfinite(audio).all() and np.any(audio), "a reply is silent or not finite")

    async def release() -> None:
        await seated.wait()
        require(not (await session.info()).lm.slots.free, "some slots stayed free")
        all_seated.set()

    async with session:
        await asyncio.gather(release(), *(call() for _ in range(slots)))


def _gpu_memory() -> str:
    """From the driver's tool, as a CUDA context of our own would take some of it."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=memory.used,memory.total", "--format=csv,noheader"]
    gpus = subprocess.run(query, stdout=subprocess.PIPE, text=True).stdout.strip()
    return "; in use: " + gpus.replace(",", " of").replace("\n", ", ")
