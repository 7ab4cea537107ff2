"""What a session yields."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import NO_AUDIO, Codes, Samples


@dataclass(frozen=True, eq=False)
class Chunk:
    """The model's answer to one 80 ms frame. Fields that the model lacks are empty."""

    index: int  # from 0
    audio: Samples  # 1920 samples at 24 kHz
    text: str  # often empty: most frames are padding
    text_token: int | None  # None in text-to-speech
    codes: Codes  # the Mimi codes of `audio`
    pause: NDArray[np.float32]  # for each pause head, the probability that the caller has paused
    lag: float = 0.0  # seconds that overloaded servers have put the call behind; 0 if under 0.5
    data: bytes = b""  # `audio` in the call's output rate and encoding
    heard: "list[Event]" = field(default_factory=list)  # of the caller, with `transcribe=True`
    words: "list[Word]" = field(default_factory=list)  # that this chunk completes, in Kyutai TTS
    caller_is_talking: bool = False  # in the frame that this answers, by its loudness
    caller_audio: Samples = field(default_factory=lambda: NO_AUDIO)  # that frame, in a conversation
    source: str = ""  # in text-to-speech, the part of the text that starts here, as it was written


@dataclass(frozen=True)
class Word:
    """A word that was recognised or spoken. Times are seconds into the audio that holds it."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class TurnEnd:
    """The caller has finished speaking. It comes after the last word of the turn."""

    time: float  # seconds into the caller's audio


@dataclass(frozen=True)
class Marker:
    """Put among the blocks of audio, it comes back once everything before it is transcribed.

    The text trails the audio, so it takes more input to bring a marker back. If none comes,
    silence is supplied. With `flush`, that silence is supplied at once, which is the quickest
    way, but cuts any word that is being spoken.
    """

    id: Any = None
    flush: bool = field(default=False, kw_only=True)


class KeyPress(Marker):
    """A key of the caller's telephone, put among the blocks of an agent's line: `KeyPress("0")`."""


Event: TypeAlias = Word | TurnEnd | Marker


class Heard(NamedTuple):
    """What one frame of a transcription brings."""

    chunk: Chunk | None
    events: list[Event]
    seconds: float  # of the audio, transcribed so far


def retimed(event: Word | TurnEnd, convert: Callable[[float], float]) -> Word | TurnEnd:
    """The same event on another clock."""
    if isinstance(event, Word):
        return replace(event, start=convert(event.start), end=convert(event.end))
    return replace(event, time=convert(event.time))
