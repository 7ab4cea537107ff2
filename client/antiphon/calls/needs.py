"""What each kind of call needs of a model."""

from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias

from antiphon.options import check_choice, checked_text
from antiphon.transport.identity import is_same_codec
from antiphon.transport.routing import LmInfo, Need
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE

CallKind: TypeAlias = Literal["stream", "transcribe", "speak"]

_STT = "kyutai/stt-1b-en_fr"


def need_of(
    call: CallKind, name: str | None, has_persona: bool = False, one_way: bool = False
) -> Need:
    check_choice("call", call, CallKind)
    if name is not None:
        checked_text("model", name)
    if call == "speak":
        return Need("speak a text", "kyutai/pocket-tts", [lambda lm: lm.HasField("speech")], name)
    if call == "transcribe":
        return Need("transcribe", _STT, [_transcribes], name)
    for_persona = [lambda lm: lm.HasField("personas")] if has_persona else []
    if one_way:
        preferences = [*for_persona, _converses]
        return Need("talk one-way", "demo", preferences, name)
    preferences = [*for_persona, lambda lm: lm.output_codebooks, _transcribes]
    return Need("answer audio", "demo", preferences, name)


def voice_need(name: str | None, voice: object, prompt: str | None) -> Need:
    """For the model that speaks for an agent: text-to-speech, unless a persona is asked for."""

    def takes_persona(lm: LmInfo) -> bool:
        return lm.HasField("personas") and bool(prompt or voice in lm.personas.voices)

    speech = need_of("speak", name)
    return replace(speech, preferences=[takes_persona, *speech.preferences, _converses])


def listener_need(speaker: LmInfo, name: str | None) -> Need:
    """For the speech-to-text model that hears the same codes as another model."""
    return Need("transcribe", _STT, [partial(can_listen_to, speaker), _transcribes], name)


def can_listen_to(speaker: LmInfo, lm: LmInfo) -> bool:
    """Whether a model can transcribe the codes that the speaker hears."""
    return _transcribes(lm) and is_same_codec(lm.codec, speaker.codec)


def _converses(lm: LmInfo) -> bool:
    return lm.kind == MODEL_KIND_DIALOGUE


def _transcribes(lm: LmInfo) -> bool:
    return lm.HasField("transcription")
