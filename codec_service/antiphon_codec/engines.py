"""Mimi's two directions as the batcher's engines. A stream's one option is its codebook count."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from antiphon.frames import FRAME_SAMPLES, Codes, Samples
from antiphon_codec.mimi import Mimi
from antiphon_codec.stacks import MAX_STEP_FRAMES
from antiphon_runtime.rows import Rows
from antiphon_runtime.stepper import Array, StepperFactory, make_stepper, pool_size


def step_sizes(slots: int) -> list[tuple[int, int]]:
    """The frame counts that the batcher may ask of a slot, largest first, with their most rows."""
    counts = [1 << power for power in reversed(range(MAX_STEP_FRAMES.bit_length()))]
    return [(frames, slots if frames == 1 else MAX_STEP_FRAMES // frames) for frames in counts]


class Encoder:
    bulk_frames = MAX_STEP_FRAMES

    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        self.slots = slots
        self._mimi = mimi
        self._state = mimi.encoder.new_state(pool_size(slots))
        self._codebooks = np.ones(slots, dtype=np.int64)
        self._stepper = stepper(self._encode, slots, mimi.placement.device)
        for frames, rows in step_sizes(slots):
            silence = np.zeros((1, frames, FRAME_SAMPLES), dtype=np.float32)
            codebooks = np.array([mimi.config.codebooks])
            self._stepper.warm_up(silence, codebooks, most_rows=rows)

    def reset(self, slot: int, options: int) -> None:
        self._state.reset(slot)
        self._codebooks[slot] = options

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Samples]]) -> list[list[Codes]]:
        codebooks = self._codebooks[slots]
        (codes,) = self._stepper(slots, np.array(frames), codebooks)
        return [list(row[:, :count]) for row, count in zip(codes, codebooks, strict=True)]

    def _encode(self, rows: Rows, pcm: Tensor, codebooks: Tensor) -> tuple[Tensor]:
        most = rows.largest(codebooks, bound=self._mimi.config.codebooks)
        return (self._mimi.encode(self._state, rows, pcm, most),)


class Decoder:
    bulk_frames = MAX_STEP_FRAMES

    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        self.slots = slots
        self._mimi = mimi
        self._state = mimi.decoder.new_state(pool_size(slots))
        self._stepper = stepper(self._decode, slots, mimi.placement.device)
        for frames, rows in step_sizes(slots):
            self._stepper.warm_up(self._no_codes(1, frames), most_rows=rows)

    def reset(self, slot: int, options: int) -> None:
        self._state.reset(slot)

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Codes]]) -> list[list[Samples]]:
        codes = self._no_codes(len(slots), len(frames[0]))
        for row, given in zip(codes, frames, strict=True):
            row[:, : len(given[0])] = given
        (pcm,) = self._stepper(slots, codes)
        return [list(row) for row in pcm]

    def _no_codes(self, rows: int, frames: int) -> Array:
        return np.full((rows, frames, self._mimi.config.codebooks), -1, dtype=np.int64)

    def _decode(self, rows: Rows, codes: Tensor) -> tuple[Tensor]:
        return (self._mimi.decode(self._state, rows, codes),)
