"""Shifts each token stream by its delay on the way into the model, and back on the way out."""

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import Codes
from antiphon_lm.families.moshi.checkpoint.config import LmConfig

NO_TOKEN = -1  # as a heard code, it means no input; as a forced token, that the model chooses


class DelayLines:
    """The recent tokens of every slot, on the host.

    Step n of a slot reads, for a stream with delay d: its start token while n <= d; after that,
    what the model drew at step n - 1, or what was heard at step n - d. So step 0, which primes the
    model, hears nothing. A frame of the model's own that is forced at step n replaces the draw of
    step n + d.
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
        self._forced = np.zeros_like(self._history[:, :, : self._drawn])

    def reset(self, slot: int) -> None:
        self._steps[slot] = 0
        self._forced[slot] = NO_TOKEN

    def inputs(self, slots: NDArray[np.int64], heard: Codes, forced: Codes) -> tuple[Codes, Codes]:
        """Records each row's frame. Returns this step's input tokens, and its forced draws."""
        steps = self._steps[slots]
        now = steps % self._history.shape[1]
        self._history[slots, now, self._drawn :] = heard
        self._forced[slots, now] = forced
        starting = steps[:, None] <= self._delays
        starting[:, self._drawn :] &= heard != NO_TOKEN
        tokens = self._delayed(self._history, slots, self._input_lags)
        tokens[:, self._drawn :][heard == NO_TOKEN] = NO_TOKEN
        draws = self._delayed(self._forced, slots, self._delays[: self._drawn])
        return np.where(starting, self._start_tokens, tokens), draws

    def follow(self, slot: int, heard: Codes, forced: Codes) -> tuple[Codes, Codes]:
        """Advances a slot through steps whose draws are all forced. Returns inputs and draws."""
        slots, tokens, drawn = np.array([slot]), [], []
        for frames in zip(heard[:, None], forced[:, None], strict=True):
            inputs, draws = self.inputs(slots, *frames)
            self.outputs(slots, draws)
            tokens.append(inputs)
            drawn.append(draws)
        return np.concatenate(tokens), np.concatenate(drawn)

    def foresee(
        self, slots: NDArray[np.int64], heard: Codes, forced: Codes, guess: int
    ) -> tuple[Codes, Codes]:
        """What `inputs` would give for frames [rows, steps, ...], if every free draw were `guess`.

        It records nothing.
        """
        state = (self._steps, self._history, self._forced)
        saved, tokens, forced_draws = [array[slots] for array in state], [], []
        for step in range(heard.shape[1]):
            inputs, draws = self.inputs(slots, heard[:, step], forced[:, step])
            self.outputs(slots, np.where(draws == NO_TOKEN, guess, draws))
            tokens.append(inputs)
            forced_draws.append(draws)
        for array, rows in zip(state, saved, strict=True):
            array[slots] = rows
        return np.stack(tokens, axis=1), np.stack(forced_draws, axis=1)

    def outputs(self, slots: NDArray[np.int64], drawn: Codes) -> tuple[Codes, NDArray[np.bool_]]:
        """Records the step's draws, and ends the step.

        Returns each row's frame with the delays undone, and whether that frame is complete.
        """
        steps = self._steps[slots]
        self._history[slots, steps % self._history.shape[1], : self._drawn] = drawn
        aligned = self._delayed(self._history, slots, self._output_lags)
        self._steps[slots] += 1
        return aligned, steps >= self._longest

    def _delayed(self, ring: Codes, slots: NDArray[np.int64], lags: NDArray[np.int64]) -> Codes:
        steps = (self._steps[slots, None] - lags) % self._history.shape[1]
        return ring[slots[:, None], steps, np.arange(len(lags))]
