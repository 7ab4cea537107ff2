"""Mimi's two directions as the batcher's engines. A stream's one option is its codebook count."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from antiphon.frames import Codes, Samples, silence
from antiphon_codec.families.mimi.model import Mimi
from antiphon_codec.network.stacks import MAX_STEP_FRAMES, step_sizes
from antiphon_runtime.scheduling.engine import Rehearsing
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import Array, StepperFactory, make_stepper, pool_size

_USUAL_CODEBOOKS = (8, 16)  # Moshi's and Hibiki 2B's; speech-to-text takes them all


class EncoderEngine(Rehearsing):
    bulk_frames = MAX_STEP_FRAMES

    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        most, device = mimi.config.codebooks, mimi.placement.device
        self.slots = slots
        self._mimi = mimi
        self._state = mimi.encoder.new_state(pool_size(slots))
        self.window_frames = self._state.window_frames
        self._codebooks = np.ones(slots, dtype=np.int64)
        self._stepper = stepper(self._encode, slots, device)
        # A step quantises only as deep as its streams ask. On a GPU each depth has its graphs.
        graphed = [*(count for count in _USUAL_CODEBOOKS if count < most), most]
        self._depths = graphed if device.type == "cuda" else range(1, most + 1)
        for depth in reversed(graphed) if device.type == "cuda" else [most]:
            for frames, rows in step_sizes(slots):
                self._stepper.warm_up(
                    silence(frames)[None], np.zeros((1, depth), np.int8), max_rows=rows
                )

    def reset(self, slot: int, options: int) -> None:
        self._state.reset(slot)
        self._codebooks[slot] = options

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        self._state.rehearse(slots, is_full)
        self._codebooks[slots] = min(_USUAL_CODEBOOKS[-1], self._mimi.config.codebooks)
        return lambda: self.step(slots, [list(silence(1))] * len(slots))

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Samples]]) -> list[list[Codes]]:
        codebooks = self._codebooks[slots]
        depth = self._depths[bisect_left(self._depths, codebooks.max())]
        (codes,) = self._stepper(slots, np.array(frames), np.zeros((len(slots), depth), np.int8))
        return [list(row[:, :count]) for row, count in zip(codes, codebooks, strict=True)]

    def _encode(self, rows: Rows, pcm: Tensor, depth: Tensor) -> tuple[Tensor]:
        """The step. `depth` is a dummy [rows, codebooks], since graphs are chosen by shape."""
        return (self._mimi.encode(self._state, rows, pcm, depth.shape[1]),)


class DecoderEngine(Rehearsing):
    bulk_frames = MAX_STEP_FRAMES

    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        self.slots = slots
        self._mimi = mimi
        self._state = mimi.decoder.new_state(pool_size(slots))
        self.window_frames = self._state.window_frames
        self._stepper = stepper(self._decode, slots, mimi.placement.device)
        for frames, rows in step_sizes(slots):
            self._stepper.warm_up(self._no_codes(1, frames), max_rows=rows)

    def reset(self, slot: int, options: int) -> None:
        self._state.reset(slot)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        self._state.rehearse(slots, is_full)
        return lambda: self.step(slots, [[np.zeros(1, dtype=np.int64)]] * len(slots))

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
