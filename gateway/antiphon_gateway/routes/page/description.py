"""`/api/model`: the models that the page offers, and the gateway's limits."""

import contextlib
from typing import Any

from aiohttp import web

from antiphon import Error
from antiphon.calls.needs import can_listen_to
from antiphon.options import LONGEST_SPEECH
from antiphon.transport.routing import LmInfo
from antiphon.v1.lm_pb2 import ModelKind
from antiphon_gateway.backend import Backend, voices_of
from antiphon_gateway.errors import Forbidden


async def model(_: web.Request, backend: Backend) -> web.StreamResponse:
    """Describes the first or the named model, lists them all, and gives the gateway's limits."""
    if not (models := await backend.models()):
        raise Forbidden(f"the key {backend.account.name} may use none of the models")
    info = (await backend.services.info(backend.model_name or models[0].model)).lm
    backend.account.check_model(info)
    listed = [_describe(one, models) for one in models]
    if backend.assistant:
        listed.insert(0, await _describe_assistant(backend))
    return web.json_response(
        _describe(info, models)
        | {
            "models": listed,
            "maxUpload": int(backend.settings.max_upload * 1e6),
            "maxText": LONGEST_SPEECH,
        }
    )


def _describe(info: LmInfo, models: list[LmInfo]) -> dict[str, Any]:
    is_two_way = info.input_codebooks and info.output_codebooks
    listeners = (other.model for other in models if can_listen_to(info, other))
    return {
        "model": info.model,
        "kind": ModelKind.Name(info.kind).removeprefix("MODEL_KIND_").lower(),
        "voices": voices_of(info),
        "defaultVoice": info.speech.default_voice,
        "takesPrompt": info.HasField("personas"),
        "takesVoiceFile": info.HasField("personas") or info.speech.max_voice_bytes > 0,
        "clonesVoices": not info.speech.cannot_clone,  # if not, that file cannot be a recording
        "maxPersona": info.personas.max_length,
        "listener": next(listeners, None) if is_two_way else None,
        "answerLag": max(0, info.output_delay - 1),
    }


async def _describe_assistant(backend: Backend) -> dict[str, Any]:
    """It is offered as one more model. If nothing can speak for it, a call will say so."""
    speaker, settings = LmInfo(), backend.settings
    with contextlib.suppress(Error):
        speaker = await backend.services.find_voice()
    name = (settings.agent or "").rpartition(":")[2] or settings.chat_model or "Assistant"
    own = {"model": name, "kind": "agent", "takesPrompt": False, "answerLag": 0}
    return _describe(speaker, []) | own
