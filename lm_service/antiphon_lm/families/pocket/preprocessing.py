"""Brings text into the form that a variant was trained on, and tokenises it."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from antiphon.errors import InvalidInput, StartupError
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_lm.families.pocket.checkpoint.variants import Variant
from antiphon_lm.families.pocket.config import MAX_TOKENS
from antiphon_lm.spoken_text import Piece, Reading, Splitter
from antiphon_lm.spoken_text.pieces import SHORT_SILENCE
from antiphon_lm.spoken_text.preview import Previewer
from antiphon_lm.spoken_text.punctuation import CLAUSE_MARKS, SENTENCE_MARKS
from antiphon_lm.text import Vocabulary
from antiphon_runtime.settings import Settings

_CLOSERS = "\"'”)]»」』 "
_WEAK_MARKS = "".join(CLAUSE_MARKS) + " -"
_SHORT_TEXT_WORDS = 4
_NOT_POCKETS = ("guidance", "padding_bonus", "codebooks", "second_voice")


class TextPreprocessor:
    """A variant's text normaliser and tokenizer."""

    def __init__(
        self, variant: Variant, tokenizer: Path, vocabulary: int | None, language: str | None = None
    ) -> None:
        """`vocabulary` is the size that the tokenizer must have, if that is known."""
        self.encode = _load_tokenizer(tokenizer, vocabulary)
        self.language = language or variant.language
        self._wording = variant.text_format
        self._table = str.maketrans(dict(variant.text_format.replacements))

    def reading(self, config: SpeakConfig) -> Reading:
        """How a stream's text is to be read. Options that only Kyutai TTS has are refused."""
        for field, _ in config.ListFields():
            if field.name in _NOT_POCKETS:
                raise InvalidInput(f"Pocket TTS has no {field.name}; that is for Kyutai TTS")
        return Reading.of(config, self.language)

    def prepare(self, text: str) -> str:
        """Normalises a piece's text. The result is empty if nothing is left to say."""
        text = unicodedata.normalize("NFC", text).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
        text = " ".join(text.translate(self._table).split())
        text = re.sub(r"(?<=[.!?…]) ?[,;:]", "", text)
        if not text.rstrip(_CLOSERS + _WEAK_MARKS):
            return ""
        if self._wording.adds_full_stop:
            text = _with_full_stop(text)
        if self._wording.capitalizes:
            text = text[0].upper() + text[1:]
        return " " * 8 * (self._wording.pads_short_text and is_short(text)) + text

    def fits(self, text: str) -> bool:
        return len(self.encode(self.prepare(text))) <= MAX_TOKENS

    def prepared(self, piece: Piece) -> Piece:
        """The piece as the model gets it. One that leaves the model no token is a silence."""
        if self.encode(text := self.prepare(piece.text)):
            return replace(piece, text=text)
        return Piece(piece.source, "", piece.pause or SHORT_SILENCE)

    def preview(self, config: SpeakConfig, text: str) -> Iterator[Piece]:
        return map(self.prepared, Splitter(self.fits).split(text, self.reading(config)))


def load_previewer(settings: Settings) -> Previewer:
    """Needs the tokenizer, but not the weights."""
    checkpoint = Checkpoint.open(settings.model, settings.overrides)
    tokenizer = checkpoint.tokenizer_file().fetch()
    return TextPreprocessor(checkpoint.variant, tokenizer, None, settings.language).preview


def is_short(text: str) -> bool:
    return len(text.split()) <= _SHORT_TEXT_WORDS


def _with_full_stop(text: str) -> str:
    """A weak mark at the end becomes a full stop, inside any closing quotes and brackets."""
    unquoted = text.rstrip(_CLOSERS)
    if (body := unquoted.rstrip(_WEAK_MARKS)) != unquoted:
        return f"{body}.{text[len(unquoted) :].strip()}"
    return text if body.endswith(SENTENCE_MARKS) else f"{text}."


def _load_tokenizer(path: Path, size: int | None) -> Callable[[str], list[int]]:
    if path.suffix != ".json":
        return Vocabulary(path, size, padding=()).encode
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
        if hasattr(tokenizer, "compile"):  # from version 1.0, only the compiled form encodes
            tokenizer = tokenizer.compile()
    except Exception as error:  # the library raises nothing more specific
        raise StartupError(f"{path} is truncated or is not a tokenizer ({error})") from error
    if size not in (None, count := tokenizer.get_vocab_size()):
        raise StartupError(f"{path} has {count} pieces, but the model has {size}")
    return lambda text: list(tokenizer.encode(text).ids)
