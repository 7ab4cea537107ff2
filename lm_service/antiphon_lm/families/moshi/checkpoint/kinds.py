"""What sets one kind of model apart: its own settings, and what it tells its clients."""

from dataclasses import dataclass
from typing import ClassVar, Self

from antiphon.frames import frames_covering
from antiphon.v1 import lm_pb2
from antiphon_lm.backbone.config import SpecialTokens
from antiphon_runtime.checkpoint.fields import Fields


@dataclass(frozen=True)
class Kind:
    """A kind of Moshi model. This base class is dialogue, and subclasses say how they differ."""

    speaks: ClassVar[bool] = True
    needs_input: ClassVar[bool] = False
    takes_persona: ClassVar[bool] = False
    end_token: ClassVar[int | None] = None  # the text token that ends its answer, if it has one
    # The usual value of its condition, and the negative one that guidance steers away from.
    conditions: ClassVar[tuple[str, str] | None] = None

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        fields.require_unused("stt_config")
        return cls()

    def describe(self, tokens: SpecialTokens) -> lm_pb2.LmServiceGetInfoResponse:
        """This kind's part of the answer to GetInfo."""
        return lm_pb2.LmServiceGetInfoResponse(kind=lm_pb2.MODEL_KIND_DIALOGUE)


@dataclass(frozen=True)
class PersonaPlex(Kind):
    """A dialogue model that takes a voice and a role as its prompt."""

    takes_persona = True

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        fields.ignore("version")
        return super().parse(fields)


@dataclass(frozen=True)
class Translation(Kind):
    """Hibiki, which translates speech as it hears it."""

    needs_input = True
    end_token = 2
    conditions = ("very_good", "very_bad")  # how close the voice is to the speaker's
    _LONGEST_TAIL: ClassVar[float] = 20  # seconds; the model trails the speech by a few

    def describe(self, tokens: SpecialTokens) -> lm_pb2.LmServiceGetInfoResponse:
        ending = lm_pb2.Translation(
            end_token=self.end_token, max_tail_frames=frames_covering(self._LONGEST_TAIL)
        )
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_TRANSLATION, translation=ending
        )


@dataclass(frozen=True)
class SpeechToText(Kind):
    """A model that listens and writes, but does not speak.

    Its text lags the audio by `delay_seconds`. That lag was trained in, so it is not among the
    streams' delays.
    """

    speaks = False
    needs_input = True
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
KINDS: dict[str, type[Kind]] = {
    "moshi": Kind,
    "stt": SpeechToText,
    "personaplex": PersonaPlex,
    "hibiki": Translation,
}
