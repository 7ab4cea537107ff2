"""A Live session's settings, as `session.start` gives them."""

from dataclasses import dataclass
from typing import Self

from antiphon import SAMPLE_RATE, TurnRule
from antiphon.audio.samples import Encoding
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.config import ENCODINGS, read_format
from antiphon_gateway.routes.realtime.events import Json, field, unsupported

_HOLDS = {"high": 0.16, "medium": TurnRule.hold, "low": 0.8}  # seconds, for each eagerness


@dataclass(frozen=True)
class LiveConfig:
    model: str
    voice: object
    format: str
    rate: int  # Hz, in both directions
    turns: TurnRule

    @classmethod
    def parse(cls, session: Json) -> Self:
        check_delegation(session)
        if session.get("store"):
            raise unsupported("sessions are not stored for clients", "session.store")
        audio = field(session, "audio", dict, {})
        format, rate = read_format(field(audio, "format", dict, {}), SAMPLE_RATE, 16_000)
        if (eagerness := field(session, "speech_eagerness", str, "medium")) not in _HOLDS:
            raise Refusal("the eagerness must be low, medium or high", param="speech_eagerness")
        voice = field(audio, "output", dict, {}).get("voice")
        turns = TurnRule(hold=_HOLDS[eagerness])
        return cls(field(session, "model", str, ""), voice, format, rate, turns)

    @property
    def encoding(self) -> Encoding:
        return ENCODINGS[self.format]


def check_delegation(session: Json) -> None:
    if field(field(session, "delegation", dict, {}), "type", str, "client") != "client":
        raise unsupported("work can be delegated only to the client", "session.delegation")
    if session.get("triggers"):
        raise unsupported("triggers are not served", "session.triggers")
