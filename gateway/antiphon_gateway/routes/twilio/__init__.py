"""`/twilio`: a telephone call, as Twilio's bidirectional Media Streams carry it."""

import logging
from typing import Any

from aiohttp import web

from antiphon import Idle, InvalidInput
from antiphon.tasks import time_limit
from antiphon_gateway.access import token_of
from antiphon_gateway.backend import Backend
from antiphon_gateway.routes.realtime.events import field
from antiphon_gateway.routes.twilio.account import check_signature
from antiphon_gateway.routes.twilio.call import TwilioCall
from antiphon_gateway.sockets import Socket, json_object

START_TIMEOUT = 10.0  # seconds; until `start` brings the token, the caller may be anyone
_LARGEST_MESSAGE = 1 << 18  # bytes; Twilio's hold 20 ms of audio
_FORMAT = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}

log = logging.getLogger(__name__)


async def media_stream(request: web.Request, backend: Backend) -> web.StreamResponse:
    if auth_token := backend.settings.twilio_auth_token:
        check_signature(request, auth_token)
    socket = Socket(max_message=_LARGEST_MESSAGE)

    async def serve() -> None:
        start = await _read_start(socket)
        parameters = field(start, "customParameters", dict, {})
        if not all(isinstance(value, str) for value in parameters.values()):
            raise InvalidInput("each custom parameter must be a string")
        backend.account.sign_in(parameters.pop("token", "") or token_of(request))
        backend.account.begin_call()
        if field(start, "mediaFormat", dict, {}).items() - _FORMAT.items():
            raise InvalidInput("the audio must be mono mu-law at 8,000 Hz")
        if not isinstance(start.get("streamSid"), str):
            raise InvalidInput("`start` must have a streamSid")
        log.info("Twilio's call %.64s started", start.get("callSid"))
        await TwilioCall(socket, backend, start, parameters).run()

    return await socket.run(request, serve)


async def _read_start(socket: Socket) -> dict[str, Any]:
    events = (json_object(message) async for message in socket.messages())
    async with time_limit(START_TIMEOUT, Idle(f"no `start` came in {START_TIMEOUT:g} s")):
        while (event := await anext(events)).get("event") == "connected":
            pass
    if event.get("event") != "start":
        raise InvalidInput("the stream must begin with `start`")
    return {"streamSid": event.get("streamSid")} | field(event, "start", dict, {})
