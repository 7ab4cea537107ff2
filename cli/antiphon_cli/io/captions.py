"""Writes what was spoken, and when, as subtitles or JSON."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from antiphon import FRAME_RATE, Chunk, InvalidInput, TurnEnd, Word
from antiphon.atomic_files import atomic_file
from antiphon.transcription.formats import FORMATS


class Captions:
    """Gathers the words of a model that times them, and else the pieces."""

    def __init__(self, clean: bool) -> None:
        self._clean = clean
        self._words: list[Word] = []
        self._pieces: list[Word] = []

    def add(self, chunk: Chunk) -> None:
        self._words += chunk.words
        start, end = chunk.index / FRAME_RATE, (chunk.index + 1) / FRAME_RATE
        if chunk.text:
            self._pieces.append(Word(chunk.text, start, end))
        elif self._pieces:
            self._pieces[-1] = replace(self._pieces[-1], end=end)

    def events(self) -> Iterator[Word | TurnEnd]:
        if self._words:
            yield from self._words
            return
        from antiphon_lm.spoken_text import Reading, Splitter  # slow to import
        from antiphon_runtime.languages import Language

        as_written = Reading(Language(), self._clean)
        for piece in self._pieces:
            parts = Splitter().split(piece.text, as_written)
            if text := " ".join(part.text for part in parts).strip():
                yield from (replace(piece, text=text), TurnEnd(piece.end))


@contextlib.contextmanager
def open_captions(path: Path, source: str, clean: bool) -> Iterator[Captions]:
    """The file is written if the block succeeds, in the format of its extension."""
    formats = {format.suffix: format for format in FORMATS.values()}
    if not (format := formats.get(path.suffix.lower())):
        raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(formats)}")
    with atomic_file(path) as file:
        yield (captions := Captions(clean))
        file.write(format.render(captions.events(), source).encode())
