"""How a contender is run and timed."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import numpy as np

from antiphon.audio.channels import Block, Mixer
from antiphon.audio.files import AudioFile
from antiphon.audio.framing import Framer
from antiphon.frames import Samples
from antiphon.options import Precision

WARM_UP_FRAMES = 3

A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class Job:
    model: Path
    audio: Path
    streams: int
    frames: int  # that are timed
    full_window: bool = False
    codec_precision: Precision = "auto"  # ours

    def rounds(self) -> Samples:
        """Audio [warm-up and timed frames, streams, 1920]. Each stream starts somewhere else."""
        framer, mixer = Framer(), Mixer()
        with AudioFile(self.audio) as file:
            blocks = (block for block in file.blocks() if isinstance(block, Block))
            frames = np.concatenate([framer.push(mixer.to_mono(b), b.rate) for b in blocks])
        index = np.arange(WARM_UP_FRAMES + self.frames)[:, None] + 13 * np.arange(self.streams)
        return frames[index % len(frames)]


@dataclass(frozen=True)
class Result:
    milliseconds: float  # the median for one frame of every stream
    peak_bytes: int  # resident, loading included


def time_rounds(job: Job, step: Callable[[Samples], object], *servers: int) -> Result:
    """Times `step` on one frame of every stream, [streams, 1920], at a time.

    Memory is that of the given server processes, or else of this one.
    """
    seconds = []
    for frames in job.rounds():
        start = time.perf_counter()
        step(frames)
        seconds.append(time.perf_counter() - start)
    peak = sum(map(peak_resident_bytes, servers or [os.getpid()]))
    return Result(1000 * statistics.median(seconds[WARM_UP_FRAMES:]), peak)


def peak_resident_bytes(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def run_alone(contender: Callable[[A], R], job: A, environment: Mapping[str, str]) -> R:
    context = multiprocessing.get_context("spawn")
    environment = {"THP_MEM_ALLOC_ENABLE": "1", **environment}  # as our services set for themselves
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, context) as process:
        return process.submit(contender, job).result()
