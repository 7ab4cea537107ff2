"""The options that a session gives each of its calls."""

import os
from pathlib import Path
from typing import Any, TypedDict

from antiphon.calls.cloning import HeldVoice
from antiphon.calls.persona import Persona
from antiphon.errors import InvalidInput
from antiphon.options import check_keywords, checked_integer, checked_number
from antiphon.v1 import lm_pb2
from antiphon.v1.speech_pb2 import SpeakConfig, Speech
from antiphon.voices import names_a_file


class CallOptions(TypedDict, total=False):
    """The arguments of a session that `with_options` can change. None is the model's default.

    Those that `Sampling` in `lm.proto` has are passed to it by name.
    """

    temperature: float | None  # of the audio; 0 is greedy
    text_temperature: float | None
    top_k: int | None  # 0 admits every token
    text_top_k: int | None
    guidance: float | None  # classifier-free guidance, for Hibiki and Kyutai TTS
    pad_mult: float | None  # multiplies the odds of padding by e to this power; higher talks less
    repetition_penalty: float | None  # makes recent text tokens less likely; 1 is none
    repetition_penalty_context: int | None  # how many tokens are recent
    seed: int | None  # fixes the random draws of each call
    max_frames: int | None  # ends each call after this many chunks
    voice: str | os.PathLike[str] | None  # a name of the model's, a recording, or a voice file
    prompt: str | None  # the role for PersonaPlex to play


class SessionOptions:
    """`CallOptions` that have been checked, as the calls' configurations."""

    def __init__(self, given: CallOptions) -> None:
        check_keywords(given, CallOptions)
        self.given = given
        self._sampling = {
            field.name: _checked(field, given.get(field.name))
            for field in lm_pb2.Sampling.DESCRIPTOR.fields
        }
        self._seed = checked_integer("seed", given.get("seed"), bits=64)
        self.max_frames = checked_integer("max_frames", given.get("max_frames"), least=1)
        self.voice, self.prompt = given.get("voice"), given.get("prompt")
        # These keep a recording's codes or latents, from the first call for the later ones.
        self.persona = Persona(self.voice, self.prompt)
        is_file = self.voice is not None and names_a_file(self.voice)
        self.held_voice = HeldVoice(Path(self.voice or "")) if is_file else None

    @property
    def has_persona(self) -> bool:
        return self.voice is not None or bool(self.prompt)

    def generate_config(self, one_way: bool = False) -> lm_pb2.GenerateConfig:
        return lm_pb2.GenerateConfig(sampling=self._sampling, seed=self._seed, one_way=one_way)

    def transcribe_config(self) -> lm_pb2.GenerateConfig:
        """Without the options that only a model that speaks can have."""
        config = self.generate_config()
        for name in ("guidance", "pad_mult", "repetition_penalty"):
            config.sampling.ClearField(name)
        return config

    def speak_config(self) -> SpeakConfig:
        known = SpeakConfig.DESCRIPTOR.fields_by_name
        shared = {name: value for name, value in self._sampling.items() if name in known}
        return SpeakConfig(seed=self._seed, **shared)

    def voice_name(self, speech: Speech) -> str | None:
        """The voice, unless it is a file. Kyutai TTS's names are like `folder/NAME.wav`."""
        if self.voice is None:
            return None
        is_file = names_a_file(self.voice, speech.voices)
        is_unlisted_name = (
            isinstance(self.voice, str) and speech.cannot_clone and not os.path.exists(self.voice)  # noqa: PTH110, as this takes any string
        )
        return str(self.voice) if is_unlisted_name or not is_file else None


def _checked(field: Any, value: Any) -> Any:
    if field.type != field.TYPE_FLOAT:
        return checked_integer(field.name, value)
    number = checked_number(field.name, value)
    if field.name.endswith("temperature") and number and number < 0:
        raise InvalidInput(f"{field.name} must be a finite number and not negative, not {value!r}")
    return number
