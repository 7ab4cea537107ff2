"""What the demo models do with a clip, through a session. The tests use these too."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from antiphon import FRAME_RATE, Chunk, Session, Word
from antiphon.frames import Samples
from demo_training.listener import DIGITS
from demo_training.turns import Spoken
from demo_training.voices import SLOT_FRAMES

Clip: TypeAlias = tuple[Samples, list[Spoken]]

AUDIBLE = 0.005  # the least root mean square of a frame that counts as sound; speech is near 0.1


def digits_of(text: str) -> list[int]:
    """-1 stands for any other word."""
    return [DIGITS.index(word) if word in DIGITS else -1 for word in text.split()]


def word_errors(found: Sequence[object], expected: Sequence[object]) -> int:
    """The fewest substitutions, insertions and deletions between the two."""
    row = list(range(len(expected) + 1))
    for count, word in enumerate(found, start=1):
        above, row = row, [count]
        for place, wanted in enumerate(expected):
            row.append(min(above[place] + (word != wanted), above[place + 1] + 1, row[-1] + 1))
    return row[-1]


def transcribe(session: Session, audio: Samples, said: list[Spoken]) -> tuple[int, list[float]]:
    """The word errors, and how many seconds off each right word's start is."""
    words = [event for event in session.transcribe(audio) if isinstance(event, Word)]
    found, expected = digits_of(" ".join(w.text for w in words)), [word.digit for word in said]
    offsets = [
        abs(words[match.a + n].start - said[match.b + n].start / FRAME_RATE)
        for match in difflib.SequenceMatcher(None, found, expected).get_matching_blocks()
        for n in range(match.size)
    ]
    return word_errors(found, expected), offsets


def digits_heard(dictation: Session, audio: Samples) -> list[int]:
    events = dictation.transcribe(audio, turns=False)
    return digits_of(" ".join(event.text for event in events if isinstance(event, Word)))


def reply_seconds(digits: int) -> float:
    """Silence that leaves the model ample time to read this many digits back."""
    return 2.5 + digits * SLOT_FRAMES / FRAME_RATE


@dataclass(frozen=True)
class Reply:
    digits: list[int]  # in the text
    audio: Samples
    # In seconds of the call. A chunk can only be played once its own input frame is over.
    start: float
    end: float

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> Self:
        audible = [chunk.index for chunk in chunks if np.sqrt(np.mean(chunk.audio**2)) > AUDIBLE]
        return cls(
            digits_of("".join(chunk.text for chunk in chunks)),
            np.concatenate([chunk.audio for chunk in chunks]),
            start=(min(audible, default=np.inf) + 1) / FRAME_RATE,
            end=(max(audible, default=-np.inf) + 2) / FRAME_RATE,
        )


def speak(session: Session, text: str, **options: Any) -> tuple[Samples, list[Word]]:
    """The speech of a text, and its words with the times that the model reports."""
    chunks = list(session.speak(text, **options))
    return np.concatenate([c.audio for c in chunks]), [word for c in chunks for word in c.words]


def hear_timed(dictation: Session, audio: Samples, words: list[Word]) -> tuple[int, list[float]]:
    """As `transcribe`, against reported words that are each the name of a digit."""
    said = [Spoken(DIGITS.index(w.text), w.start * FRAME_RATE, w.end * FRAME_RATE) for w in words]
    return transcribe(dictation, audio, said)
