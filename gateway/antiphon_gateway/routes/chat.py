"""`/api/chat`: the Ogg/Opus WebSocket of Moshi's and PersonaPlex's servers."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiohttp import web

from antiphon import Chunk, Error, InvalidInput
from antiphon.frames import Samples
from antiphon_gateway.backend import Backend, number, voice_name
from antiphon_gateway.opus import OpusReader, OpusWriter
from antiphon_gateway.sockets import Socket

_HANDSHAKE, _AUDIO, _TEXT, _ERROR = b"\0", b"\1", b"\2", b"\5"
_LAST_KIND = 7
_OPTIONS: dict[str, tuple[str, type[int] | type[float]]] = {
    "audio_temperature": ("temperature", float),
    "text_temperature": ("text_temperature", float),
    "audio_topk": ("top_k", int),
    "text_topk": ("text_top_k", int),
    "pad_mult": ("pad_mult", float),
    "repetition_penalty": ("repetition_penalty", float),
    "repetition_penalty_context": ("repetition_penalty_context", int),
    "guidance": ("guidance", float),
    "max_steps": ("max_frames", int),
}
# What PersonaPlex's clients send unless they are told otherwise: its web page's, and LiveKit's.
_PAGE_VOICE, _PAGE_PROMPT = (
    "NATF0.pt",
    "You are a wise and friendly teacher. Answer questions or provide advice in a clear and "
    "engaging way.",
)
_LIVEKIT_PERSONA = ("NATF2.pt", "You are a helpful assistant.")


async def chat(request: web.Request, backend: Backend) -> web.StreamResponse:
    socket, query = Socket(), request.query

    async def microphone() -> AsyncIterator[Samples]:
        await socket.send_bytes(_HANDSHAKE)  # audio is first asked for once the call has its slots
        reader = OpusReader()
        async for message in socket.messages():
            if isinstance(message, str) or not message or message[0] > _LAST_KIND:
                raise InvalidInput("each message must be binary, and start with a known kind")
            for samples in reader.read(message[1:]) if message[:1] == _AUDIO else ():
                yield samples

    async def serve() -> None:
        async def send(chunk: Chunk) -> None:
            await socket.send_bytes(_AUDIO + writer.write(chunk.audio))
            if chunk.text:
                await socket.send_bytes(_TEXT + chunk.text.encode())

        options, writer = _options(query), OpusWriter()
        voice, prompt = voice_name(query.get("voice_prompt")), query.get("text_prompt") or None
        _, persona = await backend.speaker(voice, prompt, _is_clients_default(voice, prompt))
        async with backend.session(**options, **persona) as session:
            await backend.relay(session.stream(microphone(), **backend.call), send)

    async def report(error: Error) -> None:
        await socket.send_bytes(_ERROR + str(error).encode(errors="replace"))

    return await socket.run(request, serve, report)


def _is_clients_default(voice: str | None, prompt: str | None) -> bool:
    is_pages = voice in (None, _PAGE_VOICE) and prompt in (None, _PAGE_PROMPT)
    return is_pages or (voice, prompt) == _LIVEKIT_PERSONA


def _options(query: Mapping[str, str]) -> dict[str, Any]:
    options = {name: number(query.get(key), key, kind) for key, (name, kind) in _OPTIONS.items()}
    seed = number(
        query.get("seed") or query.get("text_seed") or query.get("audio_seed"), "seed", int
    )
    return options | {"seed": None if seed == -1 else seed}
