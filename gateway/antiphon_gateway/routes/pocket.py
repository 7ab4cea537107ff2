"""`/tts`, as Pocket TTS's own server has it."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from antiphon import SAMPLE_RATE, Chunk, InvalidInput
from antiphon.audio.encoding import to_pcm16, wav_header
from antiphon_gateway.backend import Backend, speech_options, voice_name
from antiphon_gateway.bodies import read_form, stream_response
from antiphon_gateway.uploads import Upload

_HEADERS = {
    "Content-Type": "audio/wav",
    "Content-Disposition": "attachment; filename=generated_speech.wav",
}
_PLACEHOLDER_BYTES = 2_000_000_000  # upstream's, for a length that is not yet known


async def tts(request: web.Request, backend: Backend) -> web.StreamResponse:
    form = await read_form(request, "voice_wav")
    if not isinstance(text := form.get("text"), str):
        return web.json_response({"detail": "the form must have a `text`"}, status=422)
    name, upload = voice_name(form.get("voice_url")), form.get("voice_wav")
    if name and upload:
        raise InvalidInput("give voice_url or voice_wav, not both")
    if upload and not isinstance(upload, Upload):
        raise InvalidInput("voice_wav must be an uploaded file")
    async with (
        upload.as_voice() if upload else contextlib.nullcontext(name) as voice,
        backend.session(voice=voice) as session,
    ):
        chunks = session.speak(text, **speech_options(form), **backend.call)
        return await stream_response(request, _wav(chunks), _HEADERS)


async def _wav(chunks: AsyncIterator[Chunk]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        yield wav_header(_PLACEHOLDER_BYTES) * (chunk.index == 0) + to_pcm16(chunk.audio)
    yield bytes(2 * SAMPLE_RATE // 5)  # upstream ends with 200 ms of silence
