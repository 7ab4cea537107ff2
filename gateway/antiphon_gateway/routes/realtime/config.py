"""A session's settings, as `session.update` changes them and `session.updated` shows them."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon import SAMPLE_RATE, TurnRule
from antiphon.audio.samples import TELEPHONE_RATE, Encoding
from antiphon.transport.routing import LmInfo
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.events import Json, field, number_field, unsupported
from antiphon_gateway.routes.realtime.output import Output

ENCODINGS: dict[str, Encoding] = {
    "audio/pcm": "pcm16",
    "audio/pcmu": "mulaw",
    "audio/pcma": "alaw",
}
EAGERNESS_HEADS = {"high": 1, "medium": 2, "auto": 2, "low": 3}
# Ignoring one of these, as other unknown fields are, could turn a caller's audio into noise.
_BETA_FIELDS = (
    "input_audio_format",
    "output_audio_format",
    "turn_detection",
    "modalities",
    "voice",
)


@dataclass(frozen=True)
class TurnDetection:
    """`server_vad` or `semantic_vad`. Both are served by the pause heads."""

    type: str = "server_vad"
    threshold: float = 0.5  # of the probability of speech
    silence: float = 0.5  # seconds
    eagerness: str = "auto"
    interrupts: bool = True
    responds: bool = True  # to each turn, without being asked

    @classmethod
    def parse(cls, given: Json) -> Self:
        kind = field(given, "type", str, cls.type)
        if kind not in ("server_vad", "semantic_vad"):
            raise Refusal("turn detection must be server_vad or semantic_vad", param="type")
        if (eagerness := field(given, "eagerness", str, cls.eagerness)) not in EAGERNESS_HEADS:
            raise Refusal("`eagerness` must be low, medium, high or auto", param="eagerness")
        if given.get("idle_timeout_ms") is not None:
            raise unsupported("a silent caller is never prompted", "idle_timeout_ms")
        return cls(
            kind,
            number_field(given, "threshold", cls.threshold, most=1),
            number_field(given, "silence_duration_ms", 1000 * cls.silence, most=60_000) / 1000,
            eagerness,
            field(given, "interrupt_response", bool, cls.interrupts),
            field(given, "create_response", bool, cls.responds),
        )

    def rule_for(self, stt: LmInfo) -> TurnRule | None:
        """None if the model has no pause heads."""
        if not stt.pause_heads:
            return None
        if self.type == "server_vad":
            return TurnRule(threshold=1 - self.threshold, hold=self.silence)
        return TurnRule(head=min(EAGERNESS_HEADS[self.eagerness], stt.pause_heads - 1))

    def describe(self) -> Json:
        shown: Json = {"type": self.type, "create_response": self.responds}
        shown["interrupt_response"] = self.interrupts
        if self.type == "semantic_vad":
            return shown | {"eagerness": self.eagerness}
        return shown | {
            "threshold": self.threshold,
            "silence_duration_ms": round(1000 * self.silence),
        }


@dataclass(frozen=True)
class Config:
    """What the client has asked for. Names are as it gave them, and may be OpenAI's."""

    type: str  # "realtime" or "transcription"
    model: str | None
    output: Output = Output()  # noqa: RUF009, as it is frozen
    voice: str | None = None
    input_encoding: Encoding = "pcm16"
    output_encoding: Encoding = "pcm16"
    transcriber: str | None = None  # "" for any; None for no transcript of a conversation's caller
    turn_detection: TurnDetection | None = TurnDetection()

    def updated(self, session: Json) -> Self:
        """A copy with the fields that `session` has. Raises `Refusal` if any is wrong."""
        if name := next((name for name in _BETA_FIELDS if name in session), None):
            message = f"`{name}` is from the beta protocol; see `session.audio`"
            raise Refusal(message, "unknown_parameter", f"session.{name}")
        if (kind := field(session, "type", str, self.type)) not in ("realtime", "transcription"):
            raise Refusal("the type must be realtime or transcription", param="session.type")
        audio = field(session, "audio", dict, {})
        heard, spoken = field(audio, "input", dict, {}), field(audio, "output", dict, {})
        changes: dict[str, Any] = {
            "type": kind,
            "model": field(session, "model", str, "") or self.model,
            "output": self.output.updated(session),
            "input_encoding": _encoding(heard, self.input_encoding),
            "output_encoding": _encoding(spoken, self.output_encoding),
        }
        if "voice" in spoken:
            voice = spoken["voice"]
            named = voice if isinstance(voice, dict) else {"id": voice}
            changes["voice"] = field(named, "id", str, "") or None
        if "transcription" in heard:
            transcription = field(heard, "transcription", dict, {})
            if field(transcription, "prompt", str, ""):
                raise unsupported("these speech-to-text models take no prompt", "prompt")
            model = field(transcription, "model", str, "")
            changes["transcriber"] = None if heard["transcription"] is None else model
        detection = field(heard, "turn_detection", dict, {})
        if "turn_detection" in heard:
            is_off = heard["turn_detection"] is None
            changes["turn_detection"] = None if is_off else TurnDetection.parse(detection)
        return replace(self, **changes)

    def describe(self, model: LmInfo | None, transcriber: LmInfo | None, is_directed: bool) -> Json:
        """The session's object, with the names of the models that serve it.

        Its instructions are shown only if they direct a model.
        """
        heard = {
            "format": _format(self.input_encoding),
            "transcription": {"model": transcriber.model} if transcriber else None,
            "turn_detection": self.turn_detection.describe() if self.turn_detection else None,
            "noise_reduction": None,
        }
        if self.type == "transcription":
            kind = "realtime.transcription_session"
            return {"type": self.type, "object": kind, "audio": {"input": heard}}
        spoken = {"format": _format(self.output_encoding), "voice": self.voice, "speed": 1}
        return {
            "type": self.type,
            "object": "realtime.session",
            "model": model.model if model else self.model,
            "output_modalities": self.output.modalities,
            "instructions": self.output.instructions if is_directed else "",
            "tools": list(self.output.tools),
            "tool_choice": self.output.tool_choice,
            "max_output_tokens": self.output.max_tokens or "inf",
            "audio": {"input": heard, "output": spoken},
        }


def read_format(given: Json, *pcm_rates: int) -> tuple[str, int]:
    """An audio format's type and its rate. The first of the rates is the default."""
    if (name := field(given, "type", str, "audio/pcm")) not in ENCODINGS:
        raise Refusal(f"the format must be one of {', '.join(ENCODINGS)}", param="format.type")
    rates = pcm_rates if name == "audio/pcm" else (TELEPHONE_RATE,)
    if (rate := given.get("rate") or rates[0]) not in rates:
        known = " or ".join(map(str, rates))
        raise Refusal(f"the rate of {name} must be {known}", param="format.rate")
    return name, int(rate)


def _encoding(direction: Json, current: Encoding) -> Encoding:
    given = field(direction, "format", dict, {})
    return ENCODINGS[read_format(given, SAMPLE_RATE)[0]] if given else current


def _format(encoding: Encoding) -> Json:
    (name,) = (name for name, known in ENCODINGS.items() if known == encoding)
    return {"type": name} | ({"rate": SAMPLE_RATE} if encoding == "pcm16" else {})
