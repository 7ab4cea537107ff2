"""What a program might do to a call: the text tokens that its mutes and injections force."""

import tempfile
from dataclasses import astuple
from pathlib import Path

import numpy as np

from antiphon_lm import text as served_text
from antiphon_lm.backbone.config import SpecialTokens
from antiphon_lm.families.moshi.pacing import pace
from demo_training.corpus import Corpus
from demo_training.episodes import UNFORCED, Episode, Integers, make_episode, wait_for_reply
from demo_training.texts import some_text
from demo_training.vocabulary import BOUNDARY, PADDING, Vocabulary
from demo_training.voices import SLOT_FRAMES

_SPECIAL = SpecialTokens(PADDING, BOUNDARY)
_UNSTEERED = 0.25  # the share of episodes that are left alone


class Steerer:
    """Makes up mutes and injections around a caller's turns, paced as the LM service paces them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "tokenizer.model").write_bytes(vocabulary.file)
            self._vocabulary = served_text.Vocabulary(path, vocabulary.size, astuple(_SPECIAL))

    def episode(
        self, corpus: Corpus, length: int, chance: np.random.Generator
    ) -> tuple[Episode, Integers]:
        """A stretch of a call, and the token that is forced in each of its frames."""
        forced, is_steered = np.full(length, UNFORCED), chance.random() > _UNSTEERED
        sizes: list[int] = []  # of each turn, in words

        def wait(words: int) -> int:
            sizes.append(words)
            hears_injection_out = is_steered and chance.random() < 0.3
            return wait_for_reply(words, chance) + hears_injection_out * int(chance.integers(80))

        episode = make_episode(corpus, length, wait, chance)
        if is_steered:
            lasts = np.cumsum(sizes)
            starts = [int(episode.words[first].start) for first in lasts - sizes]
            ends = [int(episode.words[last - 1].end) for last in lasts]
            if chance.random() < 0.3:  # a greeting
                self._inject(forced, int(chance.choice([0, 0, 1, 2, 5])), starts[0], chance)
            for start, end, next_start in zip(starts, ends, [*starts[1:], length], strict=True):
                self._steer_turn(forced, start, end, next_start, chance)
        return episode, forced

    def _steer_turn(
        self, forced: Integers, start: int, end: int, next_start: int, chance: np.random.Generator
    ) -> None:
        turn_end = end + int(chance.integers(5, 22))  # as speech-to-text would tell the program
        any_time = int(chance.integers(start, max(end, next_start) + 1))
        match chance.choice(
            ["leave", "mute", "answer", "inject", "hush"], p=[0.3, 0.25, 0.2, 0.15, 0.1]
        ):
            case "mute":
                forced[max(0, start + chance.integers(-25, 12)) : turn_end] = PADDING
                if chance.random() < 0.6:
                    self._inject(forced, turn_end + int(chance.integers(3)), next_start, chance)
            case "answer":
                self._inject(forced, turn_end, next_start, chance)
            case "inject":
                self._inject(forced, any_time, next_start, chance)
            case "hush":
                forced[any_time : any_time + chance.integers(1, 40)] = PADDING

    def _inject(
        self, forced: Integers, frame: int, next_start: int, chance: np.random.Generator
    ) -> None:
        """One injection or several, perhaps cancelled soon after the caller's next turn starts."""
        tokens = pace(some_text(chance), self._vocabulary, _SPECIAL, SLOT_FRAMES)
        while chance.random() < 0.25:
            if chance.random() < 0.3:
                del tokens[chance.integers(1, len(tokens)) :]
            tokens += [UNFORCED] * int(chance.choice([0, 0, 1, int(chance.integers(25))]))
            tokens += pace(some_text(chance), self._vocabulary, _SPECIAL, SLOT_FRAMES)
        if chance.random() < 0.65:
            del tokens[max(0, next_start + int(chance.integers(1, 16)) - frame) :]
        stretch = forced[frame : frame + len(tokens)]
        stretch[:] = tokens[: len(stretch)]
