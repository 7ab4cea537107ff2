"""Mimi's two directions as the batcher's engines. A stream's one option is its codebook count."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from antiphon.frames import Codes, Samples, silence
from antiphon_codec.families.mimi.model import Mimi
from antiphon_codec.network.engine import CodecEngine
from antiphon_codec.network.stacks import StreamState
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import StepperFactory, make_stepper

_USUAL_CODEBOOKS = (8, 16)  # Moshi's and Hibiki 2B's; speech-to-text takes them all


class EncoderEngine(CodecEngine[Samples, Codes]):
    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        def encode(state: StreamState, rows: Rows, pcm: Tensor, depth: Tensor) -> Tensor:
            """`depth` is a dummy [rows, codebooks], since graphs are chosen by shape."""
            return mimi.encode(state, rows, pcm, depth.shape[1])

        super().__init__(mimi.encoder, encode, slots, stepper)
        most, device = mimi.config.codebooks, mimi.encoder.placement.device
        self._codebooks = np.ones(slots, dtype=np.int64)
        # A step quantises only as deep as its streams ask. On a GPU each depth has its graphs.
        graphed = [*(count for count in _USUAL_CODEBOOKS if count < most), most]
        self._depths = graphed if device.type == "cuda" else range(1, most + 1)
        for depth in reversed(graphed) if device.type == "cuda" else [most]:
            self._warm_up(silence(1), np.zeros((1, depth), np.int8))

    def reset(self, slot: int, options: Any) -> None:
        self._state.reset(slot)
        self._codebooks[slot] = options

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        self._codebooks[slots] = min(_USUAL_CODEBOOKS[-1], self._depths[-1])
        return super().rehearse(slots, is_full)

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Samples]]) -> list[list[Codes]]:
        codebooks = self._codebooks[slots]
        depth = self._depths[bisect_left(self._depths, codebooks.max())]
        (codes,) = self._stepper(slots, np.array(frames), np.zeros((len(slots), depth), np.int8))
        return [list(row[:, :count]) for row, count in zip(codes, codebooks, strict=True)]


class DecoderEngine(CodecEngine[Codes, Samples]):
    _blank = np.zeros(1, dtype=np.int64)

    def __init__(self, mimi: Mimi, slots: int, stepper: StepperFactory = make_stepper) -> None:
        super().__init__(mimi.decoder, mimi.decode, slots, stepper)
        self._no_codes = np.full(mimi.config.codebooks, -1, dtype=np.int64)
        self._warm_up(self._no_codes)

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Codes]]) -> list[list[Samples]]:
        codes = np.full((len(slots), len(frames[0]), len(self._no_codes)), -1, dtype=np.int64)
        for row, given in zip(codes, frames, strict=True):
            row[:, : len(given[0])] = given
        (pcm,) = self._stepper(slots, codes)
        return [list(row) for row in pcm]
