"""What sets one kind of model apart: its own settings, and what it tells its clients."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from antiphon.frames import frames_covering
from antiphon.v1 import lm_pb2
from antiphon_runtime.checkpoint.fields import Fields


@dataclass(frozen=True)
class SpecialTokens:
    """The text tokens that stand for no text."""

    padding: int
    boundary: int  # ends the padding, just before a word


class Kind(Protocol):
    speaks: ClassVar[bool]

    @classmethod
    def parse(cls, fields: Fields) -> Self: ...

    def describe(self, tokens: SpecialTokens) -> lm_pb2.LmServiceGetInfoResponse:
        """This kind's part of the answer to GetInfo."""


@dataclass(frozen=True)
class Dialogue:
    speaks: ClassVar[bool] = True

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        fields.require_unused("stt_config")
        return cls()

    def describe(self, tokens: SpecialTokens) -> lm_pb2.LmServiceGetInfoResponse:
        return lm_pb2.LmServiceGetInfoResponse(kind=lm_pb2.MODEL_KIND_DIALOGUE)


@dataclass(frozen=True)
class SpeechToText:
    """The text's delay was trained in, so it appears here and not among the streams' delays."""

    speaks: ClassVar[bool] = False
    delay_seconds: float
    prefix_seconds: float

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        timing = fields.section("stt_config")
        return cls(
            timing.number("audio_delay_seconds"), timing.number("audio_silence_prefix_seconds", 0)
        )

    def describe(self, tokens: SpecialTokens) -> lm_pb2.LmServiceGetInfoResponse:
        transcription = lm_pb2.Transcription(
            delay_seconds=self.delay_seconds,
            prefix_frames=frames_covering(self.prefix_seconds),
            flush_frames=frames_covering(self.delay_seconds),
            padding_token=tokens.padding,
            boundary_token=tokens.boundary,
        )
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_SPEECH_TO_TEXT, transcription=transcription
        )


# By the `model_type` of config.json. The first is the default.
KINDS: dict[str, type[Kind]] = {"moshi": Dialogue, "stt": SpeechToText}
