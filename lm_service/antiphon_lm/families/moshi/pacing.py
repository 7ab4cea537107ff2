"""Spreads a text over frames as a speaker's inner monologue would be.

Moshi learns from text that is aligned with its speech: a word's tokens stand where the word starts,
after a boundary token, and padding fills the frames up to the next word. So the spacing of forced
words is the time that the model gets to say each of them.
"""

from antiphon.frames import FRAME_RATE
from antiphon.options import checked_injection
from antiphon_lm.backbone.config import SpecialTokens
from antiphon_lm.text import Vocabulary

_CHARACTERS_PER_SECOND = 15  # spaces included; about 160 English words a minute
_CHARACTERS_PER_DIGIT = 5  # "7" takes as long to say as "seven"
_PAUSE_FRAMES = dict.fromkeys(".!?\N{HORIZONTAL ELLIPSIS}", 5) | dict.fromkeys(",;:", 2)


def pace(
    text: str, vocabulary: Vocabulary, special: SpecialTokens, min_word_frames: int
) -> list[int]:
    """Each word is a boundary and its tokens, and then padding for as long as it takes to say."""
    frames: list[int] = []
    for written in checked_injection(text).split():
        words = _tokens_by_word(written, vocabulary)
        duration = max(min_word_frames, round(_frames_to_say(written) / len(words)))
        for tokens in words:
            frames += [special.boundary, *tokens, *[special.padding] * (duration - 1 - len(tokens))]
        frames += [special.padding] * _PAUSE_FRAMES.get(written[-1], 0)
    return frames


def _tokens_by_word(written: str, vocabulary: Vocabulary) -> list[list[int]]:
    """A tokenizer may make several words of one, such as "four five" of "45"."""
    words: list[list[int]] = [[]]
    for token in vocabulary.encode(written):
        if words[-1] and vocabulary.token_bytes[token].startswith(b" "):
            words.append([])
        words[-1].append(token)
    return words


def _frames_to_say(written: str) -> float:
    characters = sum(_CHARACTERS_PER_DIGIT if c.isdecimal() else 1 for c in written)
    return (characters + 1) * FRAME_RATE / _CHARACTERS_PER_SECOND
