"""The client of Antiphon's codec and LM services. It does not import torch.

from antiphon import Session

for chunk in Session().stream("question.wav"):
    print(chunk.text, end="")
"""

from antiphon.agents.call import AgentCall, Speech
from antiphon.agents.turns import Turn
from antiphon.audio.source import Recording
from antiphon.blocking import Codec, Session
from antiphon.call import AsyncCall, Call
from antiphon.codec import AsyncCodec
from antiphon.errors import (
    Busy,
    Denied,
    Error,
    Idle,
    InvalidInput,
    Mismatch,
    StartupError,
    Unavailable,
)
from antiphon.frames import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE
from antiphon.results import Chunk, KeyPress, Marker, TurnEnd, Word
from antiphon.security import Tls
from antiphon.session import AsyncSession
from antiphon.steering import Injection
from antiphon.transcription.labels import LabelledTurnEnd, LabelledWord
from antiphon.transcription.turns import TurnRule
from antiphon.voices import VoiceName

__version__ = "0.2.0"

__all__ = [
    "FRAME_RATE",
    "FRAME_SAMPLES",
    "SAMPLE_RATE",
    "AgentCall",
    "AsyncCall",
    "AsyncCodec",
    "AsyncSession",
    "Busy",
    "Call",
    "Chunk",
    "Codec",
    "Denied",
    "Error",
    "Idle",
    "Injection",
    "InvalidInput",
    "KeyPress",
    "LabelledTurnEnd",
    "LabelledWord",
    "Marker",
    "Mismatch",
    "Recording",
    "Session",
    "Speech",
    "StartupError",
    "Tls",
    "Turn",
    "TurnEnd",
    "TurnRule",
    "Unavailable",
    "VoiceName",
    "Word",
]
