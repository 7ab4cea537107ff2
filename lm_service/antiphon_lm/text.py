"""Turns a stream of SentencePiece tokens into text, and text into tokens."""

import codecs
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from antiphon.errors import StartupError


class Vocabulary:
    """The UTF-8 bytes that each token stands for. Padding and control tokens stand for none."""

    def __init__(self, path: Path, size: int | None, padding: tuple[int, ...]) -> None:
        try:
            tokenizer = SentencePieceProcessor(model_proto=path.read_bytes())
            count = tokenizer.get_piece_size()
        except (OSError, RuntimeError, ValueError) as error:
            raise StartupError(
                f"{path} is truncated or is not a SentencePiece model; download it again"
            ) from error
        if size not in (None, count):
            raise StartupError(
                f"{path} has {count} pieces, but the model has {size}; use the tokenizer "
                "that belongs to this checkpoint"
            )
        self.token_bytes = [b"" if t in padding else _bytes_of(tokenizer, t) for t in range(count)]
        self._tokenizer = tokenizer

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(text)
        return tokens


def _bytes_of(tokenizer: SentencePieceProcessor, token: int) -> bytes:
    text: str = tokenizer.id_to_piece(token)
    if tokenizer.is_byte(token):
        return bytes.fromhex(text[3:5])  # written as <0xAB>
    if tokenizer.is_control(token) or tokenizer.is_unknown(token):
        return b""
    return text.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()


class TextDecoder:
    """Decodes one call's tokens to text, holding back a character until all its bytes come."""

    __slots__ = ("_token_bytes", "_utf8")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._token_bytes = vocabulary.token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token: int) -> str:
        return self._utf8.decode(data) if (data := self._token_bytes[token]) else ""
