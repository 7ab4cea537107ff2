"""The LM as the batcher's engine: it adds each slot's delays, options and random stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from antiphon.frames import Codes
from antiphon_lm.delays import DelayLines
from antiphon_lm.model import LanguageModel
from antiphon_lm.sampling import Sampling
from antiphon_runtime.stepper import StepperFactory, make_stepper, pool_size


@dataclass(frozen=True)
class CallOptions:
    sampling: Sampling
    seed: int | None  # None takes a fresh one


@dataclass(frozen=True)
class Generated:
    text_token: int
    codes: list[int]
    pause: list[float]


class LmEngine:
    """A slot's first step primes the model, and ignores the frame that it is given."""

    bulk_frames = 1  # each step's input is drawn by the one before

    def __init__(
        self, model: LanguageModel, slots: int, stepper: StepperFactory = make_stepper
    ) -> None:
        config = model.config
        self.slots = slots
        self._state = model.new_state(pool_size(slots))
        self._delays = DelayLines(config, slots)
        self._temperatures = np.ones((slots, 2), dtype=np.float32)
        self._top_ks = np.zeros((slots, 2), dtype=np.int64)
        self._generators: dict[int, np.random.Generator] = {}
        self._draws = 1 + config.spoken_codebooks  # in each step, greedy or not
        self._stepper = stepper(partial(model.step, self._state), slots, model.placement.device)
        self._stepper.warm_up(
            np.zeros((1, len(config.delays)), dtype=np.int64),
            self._temperatures[:1],
            self._top_ks[:1],
            np.zeros((1, self._draws), dtype=np.float32),
            most_rows=slots,
        )

    def reset(self, slot: int, options: CallOptions) -> None:
        sampling = options.sampling
        self._state.reset(slot)
        self._delays.reset(slot)
        self._temperatures[slot] = sampling.text_temperature, sampling.temperature
        self._top_ks[slot] = sampling.text_top_k, sampling.top_k
        self._generators[slot] = np.random.Generator(np.random.PCG64(options.seed))

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[Codes]]
    ) -> list[list[Generated | None]]:
        """An answer is None until the most delayed stream has begun."""
        index = np.array(slots)
        tokens = self._delays.inputs(index, np.array(frames)[:, 0])
        uniforms = np.array([self._generators[s].random(self._draws, np.float32) for s in slots])
        drawn, pauses = self._stepper(
            slots, tokens, self._temperatures[index], self._top_ks[index], uniforms
        )
        aligned, complete = self._delays.outputs(index, drawn)
        return [
            [Generated(row[0], row[1:], pause) if is_complete else None]
            for row, pause, is_complete in zip(
                aligned.tolist(), pauses.tolist(), complete, strict=True
            )
        ]
