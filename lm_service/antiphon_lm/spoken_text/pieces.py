"""Gathers phrases into pieces that a model can speak in one go: sentences, or parts of them."""

import bisect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from antiphon_lm.spoken_text.punctuation import (
    UNSPACED_MARKS,
    has_clause_mark,
    has_words,
    is_abbreviation,
)
from antiphon_lm.spoken_text.reader import Phrase, TextReader
from antiphon_lm.spoken_text.reading import Reading

SHORT_SILENCE = 0.32  # seconds, for a text with nothing to say
_LONGEST_PIECE = 600  # characters, however few tokens they make
_WIDE_SPACE = re.compile(f"(?<=[{UNSPACED_MARKS}])(?<![।॥]) ")


@dataclass(frozen=True)
class Piece:
    """A stretch of speech, or of silence."""

    source: str  # the text as it was sent
    text: str  # what is said; empty for a silence
    pause: float = 0.0  # seconds of silence


class Splitter:
    """Takes phrases, and gives pieces. Text that is not spoken goes with the piece after it."""

    def __init__(self, fits: Callable[[str], bool] = lambda text: True) -> None:
        """`fits` says whether the model can speak a text in one go."""
        self._fits_model = fits
        self._phrases: list[Phrase] = []  # that fit together
        self._unsaid = ""  # source since the last piece, before those phrases
        self._has_pieces = False

    def push(self, phrase: Phrase) -> Iterator[Piece]:
        if phrase.pause:
            yield from self._cut(len(self._phrases))
            yield self._piece(phrase.source, "", phrase.pause)
            return
        for part in self._parts(phrase):
            while self._phrases and not self._fits(_joined([*self._phrases, part])):
                yield from self._cut(self._best_end())
            self._phrases.append(part)
        if phrase.ends_sentence:
            yield from self._cut(len(self._phrases))

    def finish(self) -> Iterator[Piece]:
        """Gives what is left. A text that was not blank, but had nothing to say, is a silence."""
        yield from self._cut(len(self._phrases))
        if self._unsaid.strip() and not self._has_pieces:
            yield self._piece("", "", SHORT_SILENCE)

    def split(self, text: str, reading: Reading) -> Iterator[Piece]:
        """The pieces of a whole text."""
        reader = TextReader(reading)
        reader.add(text)
        reader.close()
        for phrase in iter(reader.take, None):
            yield from self.push(phrase)
        yield from self.finish()

    def _fits(self, text: str) -> bool:
        return len(text) <= _LONGEST_PIECE and self._fits_model(text)

    def _piece(self, source: str, text: str, pause: float = 0.0) -> Piece:
        source, self._unsaid, self._has_pieces = self._unsaid + source, "", True
        return Piece(source, text, pause)

    def _cut(self, count: int) -> Iterator[Piece]:
        phrases, self._phrases = self._phrases[:count], self._phrases[count:]
        source, text = "".join(phrase.source for phrase in phrases), _joined(phrases)
        if has_words(text):
            yield self._piece(source, text)
        else:
            self._unsaid += source

    def _best_end(self) -> int:
        """After how many phrases to cut a sentence that is too long.

        Best is after a clause, then after a word that is no abbreviation, so that `Dr.` stays with
        its name.
        """
        texts = dict(enumerate((phrase.text for phrase in self._phrases), start=1))
        # An early comma would make a tiny piece.
        clauses = [n for n, text in texts.items() if n > len(texts) // 3 and has_clause_mark(text)]
        words = [n for n, text in texts.items() if not is_abbreviation(text)]
        return (clauses or words or [len(texts)])[-1]

    def _parts(self, phrase: Phrase) -> Iterator[Phrase]:
        """The phrase, in parts that fit: cut between words, or as a last resort inside one."""
        source, text = phrase.source, phrase.text
        while len(text) > 1 and not self._fits(text):
            lengths = range(2, min(len(text), _LONGEST_PIECE + 1))
            end = 1 + bisect.bisect(lengths, False, key=lambda n: not self._fits(text[:n]))
            end = text.rfind(" ", 0, end + 1) + 1 or end
            # Spelled words have no place in the source, so they take a share of it.
            share = source.index(text) + end if text in source else len(source) * end // len(text)
            share = max(share, len(source) > 1)
            yield Phrase(source[:share], text[:end].rstrip())
            source, text = source[share:], text[end:]
        if source or text:
            yield Phrase(source, text)


def _joined(phrases: list[Phrase]) -> str:
    return _WIDE_SPACE.sub("", " ".join(phrase.text for phrase in phrases if phrase.text))
