"""Turns text as people and chat models write it into the words that a person would read aloud.

Nothing here depends on a model. Text passes through `reasoning`, `tokens`, `markdown` and
`english`, which `reader` drives, and then through `pieces` if the model speaks a sentence at a
time.
"""

from antiphon_lm.spoken_text.pieces import Piece, Splitter
from antiphon_lm.spoken_text.reader import Phrase, TextReader
from antiphon_lm.spoken_text.reading import Reading

__all__ = ["Phrase", "Piece", "Reading", "Splitter", "TextReader"]
