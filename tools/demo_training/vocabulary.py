"""The text tokens of the demo models."""

import io
from collections.abc import Sequence

import sentencepiece

from demo_training.listener import DIGITS

BOUNDARY, PADDING = 0, 3
MOST_DIGITS = 8
_WORDS = [f"\N{LOWER ONE EIGHTH BLOCK}{name}" for name in DIGITS]
_PLACES = range(1, MOST_DIGITS + 1)

# `demo` thinks in its inner monologue, in control tokens that show no text. They carry its place
# in the turn from step to step, which a transformer this small would not learn to count.
NOTES = [
    *(f"<digit {place} is {digit}>" for place in _PLACES for digit in range(10)),
    *(f"<say {place} of {count}>" for count in _PLACES for place in _PLACES[:count]),
    "<one too many>",
    "<interrupted>",
]


class Vocabulary:
    def __init__(self, notes: Sequence[str] = ()) -> None:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["abcdefghijklmnopqrstuvwxyz"]),
            model_writer=model,
            model_type="char",
            hard_vocab_limit=False,
            pad_id=PADDING,
            control_symbols=list(notes),
            user_defined_symbols=_WORDS,
            minloglevel=2,
        )
        self.file = model.getvalue()
        tokenizer = sentencepiece.SentencePieceProcessor(model_proto=self.file)
        self.size: int = tokenizer.get_piece_size()
        self.words: list[int] = tokenizer.piece_to_id(_WORDS)
        self.notes: dict[str, int] = {note: tokenizer.piece_to_id(note) for note in notes}
