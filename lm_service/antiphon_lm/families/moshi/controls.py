"""A call's guidance, `pad_mult` and repetition penalty, and their state on the host."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.options import check_ranges
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.scheduling.stepper import Array

_LONGEST_CONTEXT = 256  # tokens; Moshi's web client offers up to 200
_RANGES = {
    "guidance": (0, 100),
    "pad_mult": (-100, 100),
    "repetition_penalty": (1, 100),
    "repetition_penalty_context": (0, _LONGEST_CONTEXT),
}


@dataclass(frozen=True)
class Controls:
    """The defaults change nothing."""

    guidance: float = 1
    pad_mult: float = 0
    repetition_penalty: float = 1
    repetition_penalty_context: int = 64

    def check(self, model: str, config: LmConfig) -> None:
        check_ranges(self, _RANGES)
        if self.guidance != 1 and not config.has_guidance:
            raise InvalidInput(f"{model} has no guidance; Hibiki 1B and 2B do")
        if not config.kind.speaks and (self.pad_mult or self.repetition_penalty != 1):
            raise InvalidInput(
                f"{model} does not speak, and takes no pad_mult or repetition_penalty"
            )


class SlotControls:
    """Every slot's controls and recent text. A guided call has a second, negative slot."""

    def __init__(self, config: LmConfig, slots: int) -> None:
        self._config = config
        self._no_text = astuple(config.special_tokens)
        # For each slot: the padding token, then its recent tokens, filled out with boundaries.
        self._tokens = np.full((slots, 1 + _LONGEST_CONTEXT), config.special_tokens.boundary)
        self._tokens[:, 0] = config.special_tokens.padding
        self._biases = np.zeros(self._tokens.shape, dtype=np.float32)
        self._penalties = np.ones(slots, dtype=np.float32)
        self._strengths = np.ones(slots, dtype=np.float32)
        self._contexts = np.zeros(slots, dtype=np.int64)
        self._recent = self._tokens[:, 1:]
        self.negative_slots: dict[int, int] = {}

    def reset(
        self, slot: int, controls: Controls, text_temperature: float, negative_slot: int | None
    ) -> None:
        # The bias is divided by the temperature with the logits, so greedy text ignores it.
        self._biases[slot, 0] = controls.pad_mult * min(text_temperature, 1e30)
        self._penalties[slot] = controls.repetition_penalty
        self._strengths[slot] = controls.guidance
        self._contexts[slot] = controls.repetition_penalty_context * (self._penalties[slot] != 1)
        self._recent[slot] = self._config.special_tokens.boundary
        self.negative_slots.pop(slot, None)
        if negative_slot is not None:
            self.negative_slots[slot] = negative_slot

    def record(self, slots: NDArray[np.int64], text: Codes) -> None:
        """Notes each slot's new text token. A slot may come several times, oldest token first."""
        for row in np.flatnonzero(self._contexts[slots]):
            if text[row] not in self._no_text:
                recent = self._recent[slots[row], : self._contexts[slots[row]]]
                recent[:] = [text[row], *recent[:-1]]

    def guided_rows(self, slots: Sequence[int]) -> list[int]:
        return [row for row, slot in enumerate(slots) if slot in self.negative_slots]

    def inputs(self, slots: NDArray[np.int64], guided: list[int]) -> list[Array]:
        """The step's `controls`, for a row of each slot and then a second of each guided one."""
        if not self._config.kind.speaks:
            return []
        usual = np.array([*range(len(slots)), *guided])
        own = slots[usual]
        tokens = self._tokens[own]
        is_text = (tokens != self._no_text[0]) & (tokens != self._no_text[1])
        penalties = np.where(is_text, self._penalties[own, None], np.float32(1))
        text: list[Array] = [tokens, penalties, self._biases[own]]
        if not self._config.has_guidance:
            return text
        negative = np.arange(len(usual))
        is_negative = (negative >= len(slots)).astype(np.int64)
        negative[guided] = negative[len(slots) :]
        return [*text, is_negative[:, None], usual, negative, self._strengths[own, None]]
