"""`/v1/audio/transcriptions` and `/v1/audio/speech`, as OpenAI's clients call them."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from antiphon import Busy, Error, InvalidInput, Word
from antiphon.results import Heard
from antiphon.transcription.formats import FORMATS, Text
from antiphon.transcription.subtitles import SpeakerCues
from antiphon_gateway.backend import (
    Backend,
    boolean,
    choice,
    number,
    speaker_field,
    speech_options,
    voice_name,
)
from antiphon_gateway.bodies import read_audio_form, read_json, stream_response
from antiphon_gateway.encoders import CONTENT_TYPES, encode
from antiphon_gateway.errors import Refusal, http_status
from antiphon_gateway.lines import to_base64
from antiphon_gateway.outcomes import recording_failure

_OPENAI_VOICES = {
    "alloy", "ash", "ballad", "beacon", "bossa", "cedar", "cinder", "coral", "delta", "echo",
    "fable", "gleam", "marin", "meridian", "nova", "onyx", "quartz", "ripple", "sage", "shida",
    "shimmer", "stone", "tempo", "verse", "vesper", "willow",
}  # fmt: skip
_FORMAT_NAMES = {"ulaw": "mulaw", "pcmu": "mulaw", "pcma": "alaw"}  # as other APIs have them
_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}


def error_response(error: Error) -> web.Response:
    return web.json_response({"error": describe_error(error)}, status=_status(error))


def describe_error(error: Error) -> dict[str, Any]:
    own = {"code": error.code, "param": error.param} if isinstance(error, Refusal) else {}
    return _error_fields(str(error), _status(error)) | own


@web.middleware
async def routing_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Gives OpenAI's form to aiohttp's own refusals under `/v1`, as of an unknown route."""
    try:
        return await handler(request)
    except web.HTTPClientError as refusal:
        if not f"{request.path}/".startswith("/v1/"):
            raise
        message = f"{refusal.reason}: {request.method} {request.path[:200]}"
        return web.json_response(
            {"error": _error_fields(message, refusal.status)},
            status=refusal.status,
            headers={name: value for name, value in refusal.headers.items() if name == "Allow"},
        )


def voice_for(given: object, voices: Sequence[str]) -> str | None:
    """The voice that a request names. OpenAI's own stand for the default, unless in `voices`."""
    voice = voice_name(given.get("id") if isinstance(given, dict) else given)
    return None if voice in _OPENAI_VOICES and voice not in voices else voice


async def transcriptions(request: web.Request, backend: Backend) -> web.StreamResponse:
    form, upload = await read_audio_form(request)
    if form.get("prompt"):
        raise InvalidInput("these speech-to-text models take no `prompt`; leave it out")
    backend, wanted = await backend.preferring(form.get("model")), _granularities(form)
    shape = choice(form, "response_format", "json", "text", "srt", "vtt", "verbose_json")
    temperature = number(form.get("temperature"), "temperature")
    results = await backend.hear(upload, form, text_temperature=temperature)
    async with contextlib.aclosing(results):
        if boolean(form.get("stream"), "stream", default=False):
            return await stream_response(request, _as_events(_deltas(results)), _EVENTS)
        words, seconds = list[Word](), 0.0
        async for heard in results:
            words += _words_in(heard)
            seconds = heard.seconds
    is_split = any(map(speaker_field, words))
    text = Text.render(words).strip() if is_split else " ".join(word.text for word in words)
    if shape == "json":
        return web.json_response({"text": text})
    if shape == "verbose_json":
        language = str(form.get("language", "unknown"))
        body = {"task": "transcribe", "language": language, "text": text, "duration": seconds}
        return web.json_response(body | _timings(words, wanted, temperature or 0))
    content_type = "text/vtt" if shape == "vtt" else "text/plain"
    return web.Response(text=FORMATS[shape].render(words), content_type=content_type)


async def speech(request: web.Request, backend: Backend) -> web.StreamResponse:
    body = await read_json(request)
    if not isinstance(text := body.get("input"), str):
        raise InvalidInput("`input` must be the text to speak")
    if body.get("instructions"):
        raise InvalidInput("these text-to-speech models take no `instructions`; leave them out")
    backend = await backend.preferring(body.get("model"))
    voice = voice_for(body.get("voice"), (await backend.model("speak")).speech.voices)
    form = choice(body, "response_format", *CONTENT_TYPES, *_FORMAT_NAMES)
    form = _FORMAT_NAMES.get(form, form)
    speed = number(body.get("speed"), "speed")
    if not 0.25 <= (speed := 1 if speed is None else speed) <= 4:
        raise InvalidInput("speed must be from 0.25 to 4")
    async with backend.session(voice=voice) as session:
        chunks = session.speak(text, **speech_options(body), **backend.call)
        audio = encode((chunk.audio async for chunk in chunks), form, speed)
        if choice(body, "stream_format", "audio", "sse") == "sse":
            return await stream_response(request, _as_events(_audio_events(audio)), _EVENTS)
        return await stream_response(request, audio, {"Content-Type": CONTENT_TYPES[form]})


def _words_in(heard: Heard) -> list[Word]:
    return [event for event in heard.events if isinstance(event, Word)]


def _granularities(form: Any) -> list[str]:
    """Clients repeat the field, with or without brackets, or put a whole list in one."""
    fields = (v for name, v in form.items() if name.partition("[")[0] == "timestamp_granularities")
    wanted = [word for field in fields for word in re.findall(r"\w+", str(field))]
    if not set(wanted) <= {"word", "segment"}:
        raise InvalidInput("timestamp_granularities must be word, segment or both")
    return wanted or ["segment"]


def _timings(words: list[Word], wanted: list[str], temperature: float) -> dict[str, Any]:
    timings: dict[str, Any] = {}
    if "word" in wanted:
        timings["words"] = [
            {"word": w.text, "start": w.start, "end": w.end} | speaker_field(w) for w in words
        ]
    if "segment" in wanted:
        builder = SpeakerCues()
        cues = [cue for word in words for cue in builder.push(word)] + builder.finish()
        # Clients require these, but only Whisper has values for them.
        unknown = {
            "seek": 0,
            "tokens": [],
            "avg_logprob": 0,
            "compression_ratio": 0,
            "no_speech_prob": 0,
        }
        timings["segments"] = [
            {
                "id": index,
                "start": cue.start / 1000,
                "end": cue.end / 1000,
                "text": " ".join(cue.lines),
                "temperature": temperature,
            }
            | unknown
            | ({"speaker": cue.speaker} if cue.speaker else {})
            for index, cue in enumerate(cues)
        ]
    return timings


async def _deltas(results: AsyncIterator[Heard]) -> AsyncIterator[dict[str, Any]]:
    text = ""
    async for heard in results:
        for word in _words_in(heard):
            text += (delta := " " * bool(text) + word.text)
            yield {"type": "transcript.text.delta", "delta": delta} | speaker_field(word)
    yield {"type": "transcript.text.done", "text": text}


async def _audio_events(parts: AsyncIterator[bytes]) -> AsyncIterator[dict[str, Any]]:
    async for part in parts:
        yield {"type": "speech.audio.delta", "audio": to_base64(part)}
    yield {"type": "speech.audio.done"}


async def _as_events(events: AsyncIterator[dict[str, Any]]) -> AsyncIterator[bytes]:
    """Formats server-sent events. A failure after the first one is sent as an error event."""

    def line(event: dict[str, Any]) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()

    yield line(await anext(events))
    try:
        with recording_failure():
            async for event in events:
                yield line(event)
    except Error as error:
        yield line({"error": describe_error(error)})


def _status(error: Error) -> int:
    return 429 if isinstance(error, Busy) else http_status(error)


def _error_fields(message: str, status: int) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    code = {401: "invalid_api_key", 404: "not_found", 429: "rate_limit_exceeded"}.get(status)
    return {"message": message, "type": kind, "param": None, "code": code}
