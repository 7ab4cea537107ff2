"""What each kind of call needs of a model."""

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
        preferences = [*for_persona, lambda lm: lm.kind == MODEL_KIND_DIALOGUE]
        return Need("talk one-way", "demo", preferences, name)
    preferences = [*for_persona, lambda lm: lm.output_codebooks, _transcribes]
    return Need("answer audio", "demo", preferences, name)


def listener_need(speaker: LmInfo, name: str | None) -> Need:
    """For the speech-to-text model that hears the same codes as another model."""
    same_codec = [lambda lm: _transcribes(lm) and is_same_codec(lm.codec, speaker.codec)]
    return Need("transcribe", _STT, [*same_codec, _transcribes], name)


def _transcribes(lm: LmInfo) -> bool:
    return lm.HasField("transcription")
