"""`/twilio`: a telephone call, as Twilio's bidirectional Media Streams carry it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from itertools import chain
from typing import Any

from aiohttp import web

from antiphon import FRAME_RATE, Chunk, Idle, InvalidInput
from antiphon.frames import Samples
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon_gateway.access import AccessPolicy, token_of
from antiphon_gateway.backend import Backend, voice_name
from antiphon_gateway.errors import HungUp
from antiphon_gateway.lines import SPEECH_GAP, LineReader, is_speech, to_base64
from antiphon_gateway.sockets import Socket, json_object

START_TIMEOUT = 10.0  # seconds; until `start` brings the token, the caller may be anyone
_LARGEST_MESSAGE = 1 << 18  # bytes; Twilio's hold 20 ms of audio
_FORMAT = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
_CUSHION = 0.24  # seconds of audio that Twilio should have in hand, against jitter
_YIELD_FRAMES = 3  # of silence, which show that the model has given way

log = logging.getLogger(__name__)


async def media_stream(request: web.Request, backend: Backend) -> web.StreamResponse:
    socket = Socket(max_message=_LARGEST_MESSAGE)
    events = (json_object(message) async for message in socket.messages())

    async def serve() -> None:
        start = await _read_start(events)
        parameters = _object(start, "customParameters")
        if not all(isinstance(value, str) for value in parameters.values()):
            raise InvalidInput("each custom parameter must be a string")
        AccessPolicy(backend.settings).check_token(parameters.get("token") or token_of(request))
        if _object(start, "mediaFormat").items() - _FORMAT.items():
            raise InvalidInput("the audio must be mono mu-law at 8,000 Hz")
        if not isinstance(stream_sid := start.get("streamSid"), str):
            raise InvalidInput("`start` must have a streamSid")
        log.info("Twilio's call %.64s started", start.get("callSid"))
        await _converse(socket, events, stream_sid, parameters, backend)

    return await socket.run(request, serve)


async def _read_start(events: AsyncIterator[dict[str, Any]]) -> dict[str, Any]:
    try:
        async with asyncio.timeout(START_TIMEOUT):
            while (event := await anext(events)).get("event") == "connected":
                pass
    except TimeoutError:
        raise Idle(f"no `start` came in {START_TIMEOUT:g} s") from None
    if event.get("event") != "start":
        raise InvalidInput("the stream must begin with `start`")
    return {"streamSid": event.get("streamSid")} | _object(event, "start")


async def _converse(
    socket: Socket,
    events: AsyncIterator[dict[str, Any]],
    stream_sid: str,
    parameters: dict[str, str],
    backend: Backend,
) -> None:
    backend = backend.naming(parameters.get("model") or None)
    voice = voice_name(parameters.get("voice"))
    model, persona = await backend.speaker(voice, parameters.get("prompt"))
    playback = _Playback(can_be_interrupted=model.kind == MODEL_KIND_DIALOGUE)

    async def line() -> AsyncIterator[Samples]:
        reader = LineReader()
        while (kind := (event := await anext(events)).get("event")) != "stop":
            if kind == "mark":
                playback.played(_object(event, "mark").get("name"))
            elif kind == "media" and (media := _object(event, "media")).get("track") != "outbound":
                for frame in chain.from_iterable(reader.read(media.get("payload"), "mulaw")):
                    yield frame
        raise HungUp

    async with backend.session(**persona) as session:
        call = session.stream(line(), output_encoding="mulaw", **backend.call)
        if greeting := parameters.get("greeting"):
            call.inject(greeting, interruptible=True)
        async for chunk in call:
            for message in playback.messages(chunk):
                await socket.send_json(message | {"streamSid": stream_sid})


class _Playback:
    """Keeps Twilio's queue of audio short.

    Twilio plays all that it is sent, however late. So silence is left out while the queue is long,
    and speech that the model has broken off is cleared. A mark follows each stretch of speech, and
    its echo says that the stretch has been played.
    """

    def __init__(self, can_be_interrupted: bool) -> None:
        self._can_be_interrupted = can_be_interrupted
        self._stretches = 0
        self._has_unplayed_speech = False
        self._silent_frames = SPEECH_GAP
        self._played_by = 0.0  # when the queue runs out, on the monotonic clock

    def played(self, mark: object) -> None:
        if mark == self._mark and self._silent_frames >= SPEECH_GAP:
            self._has_unplayed_speech = False

    def messages(self, chunk: Chunk) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        if is_speech(chunk):
            self._stretches += self._silent_frames >= SPEECH_GAP
            self._silent_frames, self._has_unplayed_speech = 0, True
        else:
            self._silent_frames += 1
        has_yielded = chunk.caller_is_talking and self._silent_frames >= _YIELD_FRAMES
        if has_yielded and self._has_unplayed_speech and self._can_be_interrupted:
            self._has_unplayed_speech, self._played_by = False, 0
            messages.append({"event": "clear"})
        now = time.monotonic()
        if self._silent_frames <= SPEECH_GAP or self._played_by < now + _CUSHION:
            self._played_by = max(self._played_by, now) + 1 / FRAME_RATE
            messages.append({"event": "media", "media": {"payload": to_base64(chunk.data)}})
        if self._silent_frames == SPEECH_GAP:
            messages.append({"event": "mark", "mark": {"name": self._mark}})
        return messages

    @property
    def _mark(self) -> str:
        return f"speech-{self._stretches}"


def _object(message: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(value := message.get(name, {}), dict):
        raise InvalidInput(f"`{name}` must be an object")
    return value
