"""Writes what was spoken, and when, as subtitles or JSON."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from antiphon import FRAME_RATE, Chunk, InvalidInput, TurnEnd, Word
from antiphon.atomic_files import atomic_file
from antiphon.transcription.formats import BY_SUFFIX


class Captions:
    """Gathers when each part of a text was spoken: each word or amount, or else each piece."""

    def __init__(self, clean: bool) -> None:
        self._clean = clean
        self._words: list[Word] = []  # as they were said, if the model times them
        self._parts: list[Word] = []  # as they were written, with their markup

    def add(self, chunk: Chunk) -> None:
        self._words += chunk.words
        start, end = chunk.index / FRAME_RATE, (chunk.index + 1) / FRAME_RATE
        if chunk.source:
            self._parts.append(Word(chunk.source, start, end))
        elif self._parts and (chunk.words or not self._words):
            self._parts[-1] = replace(self._parts[-1], end=end)

    def measured(self) -> Iterator[Word | TurnEnd]:
        """Only the times that the model gave."""
        yield from self._words
        for piece in () if self._words else self._without_markup():
            yield from (piece, TurnEnd(piece.end))

    def for_cues(self) -> Iterator[Word | TurnEnd]:
        """The words as written. Within a part, each has a share of its time by its length."""
        for part in self._without_markup():
            start, each = part.start, (part.end - part.start) / (len(part.text) + 1)
            for word in part.text.split(" "):
                yield Word(word, start, start := start + each * (len(word) + 1))
            if not self._words:
                yield TurnEnd(part.end)

    def _without_markup(self) -> Iterator[Word]:
        """The parts are read as one text, since markup may span them."""
        from antiphon_lm.spoken_text import Reading, TextReader  # slow to import
        from antiphon_runtime.languages import Language

        reader = TextReader(Reading(Language(), self._clean, is_shown=True))
        sources = [part.text + " " * (not part.text[-1].isspace()) for part in self._parts]
        reader.add("".join(sources))
        reader.close()
        ends, position = list(itertools.accumulate(map(len, sources))), 0
        texts: list[list[str]] = [[] for _ in sources]
        for phrase in iter(reader.take, None):
            if phrase.text:
                last = position + len(phrase.source.rstrip()) - 1
                texts[bisect.bisect(ends, last)].append(phrase.text)
            position += len(phrase.source)
        for part, words in zip(self._parts, texts, strict=True):
            if words:
                yield replace(part, text=" ".join(words))


@contextlib.contextmanager
def open_captions(path: Path, source: str, clean: bool) -> Iterator[Captions]:
    """The file is written if the block succeeds, in the format of its extension."""
    if not (format := BY_SUFFIX.get(path.suffix.lower())):
        raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(BY_SUFFIX)}")
    with atomic_file(path) as file:
        yield (captions := Captions(clean))
        events = captions.for_cues() if format.suffix in (".srt", ".vtt") else captions.measured()
        file.write(format.render(events, source).encode())
