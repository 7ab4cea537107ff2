"""Shifts each token stream by its delay on the way into the model, and back on the way out."""

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import Codes
from antiphon_lm.config import LmConfig


class DelayLines:
    """The recent tokens of every slot, on the host.

    Step n of a slot reads, for a stream with delay d: its start token while n <= d; after that,
    what the model drew at step n - 1, or what was heard at step n - d. So step 0, which primes the
    model, hears nothing.
    """

    def __init__(self, config: LmConfig, slots: int) -> None:
        delays = np.array(config.delays)
        self._drawn = 1 + config.spoken_codebooks  # streams, before the heard ones
        self._delays = delays
        self._longest = int(delays.max())
        self._start_tokens = np.full(len(delays), config.codebook_size)
        self._start_tokens[0] = config.text_vocabulary
        self._input_lags = np.where(np.arange(len(delays)) < self._drawn, 1, delays)
        self._output_lags = self._longest - delays[: self._drawn]
        self._steps = np.zeros(slots, dtype=np.int64)
        # [slot, step modulo the length, stream]
        self._history = np.zeros((slots, self._longest + 2, len(delays)), dtype=np.int64)

    def reset(self, slot: int) -> None:
        self._steps[slot] = 0

    def inputs(self, slots: NDArray[np.int64], heard: Codes) -> Codes:
        """Records codes [rows, heard codebooks], and gives this step's tokens [rows, streams]."""
        steps = self._steps[slots]
        self._history[slots, steps % self._history.shape[1], self._drawn :] = heard
        tokens = self._recall(slots, self._input_lags)
        return np.where(steps[:, None] <= self._delays, self._start_tokens, tokens)

    def outputs(self, slots: NDArray[np.int64], drawn: Codes) -> tuple[Codes, NDArray[np.bool_]]:
        """Records what the step drew and ends it. Gives aligned frames, and which are complete."""
        steps = self._steps[slots]
        self._history[slots, steps % self._history.shape[1], : self._drawn] = drawn
        aligned = self._recall(slots, self._output_lags)
        self._steps[slots] += 1
        return aligned, steps >= self._longest

    def _recall(self, slots: NDArray[np.int64], lags: NDArray[np.int64]) -> Codes:
        steps = (self._steps[slots, None] - lags) % self._history.shape[1]
        return self._history[slots[:, None], steps, np.arange(len(lags))]
