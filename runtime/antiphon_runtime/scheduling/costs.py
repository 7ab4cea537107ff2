"""How long an engine's steps take: measured at warm-up, and corrected by the real ones."""

import math
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from antiphon.frames import FRAME_SECONDS
from antiphon_runtime.scheduling.engine import Engine

_TRIALS = 3  # of each size
_LONG_ENOUGH = 0.025  # seconds; a step that takes this long shows what more rows cost
_MEMORY = 2.0  # seconds of steps, after which an older one counts for 1/e in the correction
_OUTLIER = 3  # times the expected; a step that took longer was interrupted, and counts as this
_FORGET_AFTER = 10.0  # seconds without a step, after which a slow spell is taken to be over
_PREFILL_MEMORY = 1000  # frames


@dataclass
class StepCosts:
    """Seconds for a step: `fixed`, `per_frame` for each frame, and more as their windows fill."""

    fixed: float
    per_frame: float
    per_full_window: float = 0.0
    window_frames: float = math.inf
    slowdown: float = 1.0  # of the real steps, against those three
    chunk: float = 0.0  # seconds that a chunk of a prompt or a replay has lately taken
    prefill_per_frame: float = 0.0  # of the prefill that recurs, as for each sentence of a text
    serving: float = 0.0  # seconds to carry a frame in and out, which no step's time shows
    _recorded_at: float = -math.inf

    @classmethod
    def measure(
        cls,
        engine: Engine[Any, Any, Any],
        clock: Callable[[], float],
        take_turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Self:
        """Times a few steps of an engine that has no streams."""

        def seconds(step: Callable[[], object]) -> float:
            times: list[float] = []
            while len(times) < _TRIALS and sum(times) < 1:
                with take_turn():
                    start = clock()
                    step()
                    times.append(max(clock() - start, 1e-6))
            return statistics.median_low(times)

        one = many = seconds(engine.rehearse([0], is_full=False))
        if one > FRAME_SECONDS:  # it is too slow for one stream, whatever more would cost
            return cls(0.75 * one, 0.25 * one)
        rows = 1
        while rows < engine.slots and (rows == 1 or many < _LONG_ENOUGH):
            rows = min(4 * rows, engine.slots)
            many = seconds(engine.rehearse([*range(rows)], is_full=False))
        full = seconds(engine.rehearse([*range(rows)], is_full=True))
        per_frame = min(max(many - one, 0.01 * one) / max(rows - 1, 1), one)
        return cls(one - per_frame, per_frame, max(0, full - many) / rows, engine.window_frames)

    def seconds(self, frames: int, fill: float = 0) -> float:
        """`fill` is the sum, over the frames, of the share of its window that each attends to."""
        return self.slowdown * (self.fixed + frames * self.per_frame + fill * self.per_full_window)

    def frames_within(self, seconds: float) -> int:
        """The most frames that a step of that length can take, whatever their windows hold."""
        return max(0, int(min(seconds - self.seconds(0), 1e6) / self.per_stream))

    @property
    def per_stream(self) -> float:
        """What a stream adds to each frame's work once its window is full."""
        in_step = self.slowdown * (self.per_frame + self.per_full_window)
        return in_step + self.prefill_per_frame + self.serving

    def record(self, frames: int, fill: float, seconds: float, now: float) -> None:
        expected = self.seconds(frames, fill)
        weight = min(expected / _MEMORY, 0.5)
        self.slowdown *= 1 + weight * (min(seconds / expected, _OUTLIER) - 1)
        self.prefill_per_frame *= math.exp(-frames / _PREFILL_MEMORY)
        self._recorded_at = now

    def record_chunk(self, seconds: float, recurs: bool) -> None:
        seconds = min(seconds, _OUTLIER * (self.chunk or seconds))
        self.chunk = max(seconds, (3 * self.chunk + seconds) / 4)
        self.prefill_per_frame += recurs * seconds / _PREFILL_MEMORY

    def forget_if_idle(self, now: float) -> None:
        if now > self._recorded_at + _FORGET_AFTER:
            self.slowdown = min(self.slowdown, 1)
