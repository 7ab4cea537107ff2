"""Runs one caller count, sums it up, and searches for the most that stay in real time."""

import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np

from antiphon_cli.load.callers import Load, Outcome, run_callers

_CALLERS_PER_PROCESS = 64  # with more, the client would be the bottleneck
_MAX_LATE, _MAX_DRIFT = 0.01, 40  # a share of the frames; ms


@dataclass(frozen=True)
class Trial:
    """The result of one run with a fixed number of callers."""

    callers: int  # who came
    refused: int
    refusal_ms: float  # the longest wait for one
    first_ms: float  # the median wait for a first answer
    p50_ms: float
    p99_ms: float
    late_frames: int  # including those that a caller gave up on
    frames: int
    drift_ms: float  # the median caller's rise in latency, from its first fifth to its last
    real_time: bool  # of those who were admitted

    @classmethod
    def of(cls, outcomes: list[Outcome], frames_each: int, deadline_ms: float) -> Self:
        refusals = [1000 * outcome.first for outcome in outcomes if outcome.is_refused]
        counts = len(outcomes), len(refusals), round(max(refusals, default=0), 1)
        if not (admitted := [outcome for outcome in outcomes if not outcome.is_refused]):
            return cls(*counts, 0, 0, 0, 0, 0, 0, real_time=False)
        calls = [1000 * np.array(outcome.latencies) for outcome in admitted]
        every, frames = np.concatenate(calls), frames_each * len(calls)
        late = frames - int((every <= deadline_ms).sum())
        fifths = [(call, max(1, len(call) // 5)) for call in calls]
        drift = np.median([np.median(call[-n:]) - np.median(call[:n]) for call, n in fifths])
        first = 1000 * np.median([outcome.first for outcome in admitted])
        first, p50, p99, drift = np.round(
            [first, *np.percentile(every, [50, 99]), drift], 1
        ).tolist()
        keeps_up = late <= _MAX_LATE * frames and drift <= _MAX_DRIFT
        return cls(*counts, first, p50, p99, late, frames, drift, keeps_up)


def run_trial(load: Load, callers: int, deadline_ms: float) -> Trial:
    if (processes := math.ceil(callers / _CALLERS_PER_PROCESS)) == 1:
        return Trial.of(run_callers(load, range(callers), callers), load.frames, deadline_ms)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        shares = (range(first, callers, processes) for first in range(processes))
        results = [pool.submit(run_callers, load, share, callers) for share in shares]
        outcomes = [outcome for result in results for outcome in result.result()]
    return Trial.of(outcomes, load.frames, deadline_ms)


def search(run: Callable[[int], Trial], most: int, first: int = 1) -> Iterator[Trial]:
    """Doubles the callers until some are refused. If they fall behind, it narrows that down."""
    good, bad, count = 0, None, min(first, most)
    while True:
        yield (trial := run(count))
        if trial.refused and trial.real_time:
            return
        good, bad = (count, bad) if trial.real_time else (good, count)
        if good == most or (bad is not None and bad - good <= max(1, good // 10)):
            return
        count = min(2 * good, most) if bad is None else (good + bad) // 2


def capacity(trials: list[Trial]) -> int:
    return max((trial.callers - trial.refused for trial in trials if trial.real_time), default=0)
