"""One direction of a codec as the batcher's engine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from antiphon.frames import silent_frame
from antiphon_codec.network.stacks import MAX_STEP_FRAMES, Stack
from antiphon_runtime.scheduling.engine import Answer, Engine, Frame
from antiphon_runtime.scheduling.stepper import Array, StepperFactory, pool_size


class CodecEngine(Engine[Any, Frame, Answer]):
    """Holds the slots' state, and steps `run(state, rows, *inputs)`."""

    bulk_frames = MAX_STEP_FRAMES
    _blank: Any = silent_frame()  # a frame for rehearsals

    def __init__(
        self, stack: Stack, run: Callable[..., Tensor], slots: int, stepper: StepperFactory
    ) -> None:
        self.slots = slots
        self._state = state = stack.new_state(pool_size(slots))
        self.window_frames = state.window_frames
        self._stepper = stepper(lambda *given: (run(state, *given),), slots, stack.placement.device)

    def reset(self, slot: int, options: object) -> None:
        self._state.reset(slot)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        self._state.rehearse(slots, is_full)
        return lambda: self.step(slots, [[self._blank]] * len(slots))

    def _warm_up(self, frame: Array, *others: Array) -> None:
        """Runs every shape of step on copies of a frame, the longest first."""
        for power in reversed(range(MAX_STEP_FRAMES.bit_length())):
            frames = np.tile(frame, (1, 1 << power, 1))
            rows = MAX_STEP_FRAMES >> power if power else self.slots
            self._stepper.warm_up(frames, *others, max_rows=rows)
