"""The lists of models and of voices, as OpenAI's clients and Open WebUI ask for them."""

from typing import Any

from aiohttp import web

from antiphon import Unavailable
from antiphon.transport.routing import LmInfo, is_named, kind_name
from antiphon_gateway.backend import Backend, voices_of
from antiphon_gateway.errors import NotFound


async def models(_: web.Request, backend: Backend) -> web.StreamResponse:
    described = list(map(_describe, await backend.models()))
    return web.json_response({"object": "list", "data": described})


async def model(request: web.Request, backend: Backend) -> web.StreamResponse:
    return web.json_response(_describe(await _named(backend, request.match_info["name"])))


async def speech_models(_: web.Request, backend: Backend) -> web.StreamResponse:
    speakers = [info for info in await backend.models() if info.HasField("speech")]
    return web.json_response({"models": [{"id": s.model, "name": s.model} for s in speakers]})


async def voices(_: web.Request, backend: Backend) -> web.StreamResponse:
    """Those of the model that is named, or else of the text-to-speech models, or else of all."""
    if name := await backend.known(backend.model_name):
        chosen = [await _named(backend, name)]
    else:
        infos = await backend.models()
        chosen = [info for info in infos if info.HasField("speech")] or infos
    listed = [
        {"id": voice, "name": voice, "model": info.model}
        for info in chosen
        for voice in voices_of(info)
    ]
    return web.json_response({"voices": listed})


async def _named(backend: Backend, name: str) -> LmInfo:
    for info in await backend.models():
        if is_named(info, name):
            return info
    is_hidden = any(is_named(info, name) for info in await backend.services.models())
    if await backend.known(name) and not is_hidden:
        raise Unavailable(f"the model {name[:80]!r} does not answer")
    raise NotFound(f"no model is named {name[:80]!r}")


def _describe(info: LmInfo) -> dict[str, Any]:
    return {
        "id": info.model,
        "object": "model",
        "created": 0,  # required, but a checkpoint does not say
        "owned_by": info.model.rpartition("/")[0] or "antiphon",
        "kind": kind_name(info).replace(" ", "_"),
    }
