"""Chooses how many waiting frames of speech-to-text to run in one pass, on a guess of padding."""

from collections.abc import Sequence

from antiphon_lm.backbone.config import SpecialTokens

MAX_ROWS = 8  # of a pass that guesses. Beyond that, arithmetic outweighs reading the weights
_ROW_COST = 0.15  # of a further row, as a share of a pass of one

# A stream's state says how its text ends: with a boundary, a word's token, or 1, 2, ... paddings.
_BOUNDARY, _WORD, _SILENCE = 0, 1, 7
_FIRST_CHANCES = (0.0, *[0.5] * (_SILENCE - _WORD), 0.9)  # that padding follows, in each state
_MEMORY = 16  # visits to a state, after which an older one counts for 1/e


class PaddingForecast:
    """Learns, for each slot, how likely its next tokens are to be padding."""

    def __init__(self, special: SpecialTokens) -> None:
        self._special = special
        self._states: dict[int, int] = {}
        self._chances: dict[int, list[float]] = {}

    def reset(self, slot: int) -> None:
        self._states[slot], self._chances[slot] = _SILENCE, list(_FIRST_CHANCES)

    def record(self, slot: int, token: int) -> None:
        state, chances = self._states[slot], self._chances[slot]
        is_padding = token == self._special.padding
        chances[state] += (is_padding - chances[state]) / _MEMORY
        other = _BOUNDARY if token == self._special.boundary else _WORD
        self._states[slot] = _after_padding(state) if is_padding else other

    def steps_worth_running(self, slots: Sequence[int], waiting: int) -> int:
        """How many of each slot's waiting frames the next pass should take. The first is no guess.

        A further step adds a row for each slot, and saves a pass if the guesses before it hold.
        """
        steps, most = 1, min(waiting, MAX_ROWS // len(slots))
        while steps < most:
            chance = sum(self._chance_of_padding(slot, steps) for slot in slots) / len(slots)
            if chance < _ROW_COST * len(slots):
                break
            steps += 1
        return steps

    def _chance_of_padding(self, slot: int, tokens: int) -> float:
        """That all of the slot's next `tokens` tokens are padding."""
        chance, state = 1.0, self._states[slot]
        for _ in range(tokens):
            chance, state = chance * self._chances[slot][state], _after_padding(state)
        return chance


def _after_padding(state: int) -> int:
    return min(max(state, _WORD) + 1, _SILENCE)
