"""`/api/recording`: an upload's transcript, with its progress, as lines of the page's events."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from antiphon import Error
from antiphon_gateway.backend import Backend
from antiphon_gateway.bodies import read_audio_form, stream_response
from antiphon_gateway.outcomes import recording_failure
from antiphon_gateway.routes.page.events import error_event, new_warnings, words_of

_PROGRESS_EVERY = 12  # frames, where they bring no word
_HEADERS = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}


async def transcribe(request: web.Request, backend: Backend) -> web.StreamResponse:
    _, file = await read_audio_form(request)
    frames = await backend.hear(file, {}, turns=True)

    async def events() -> AsyncIterator[dict[str, Any]]:
        yield {"type": "ready", "seconds": await file.duration()}
        try:
            with recording_failure():
                async for chunk, found, seconds in frames:
                    for warning in new_warnings():
                        yield warning
                    if found or not chunk or chunk.index % _PROGRESS_EVERY == 0:
                        heard = words_of(found)
                        yield {"type": "frame", "index": None, "seconds": seconds, "heard": heard}
            yield {"type": "done"}
        except Error as error:
            yield error_event(error)

    async with contextlib.aclosing(frames):
        lines = (f"{json.dumps(event)}\n".encode() async for event in events())
        return await stream_response(request, lines, _HEADERS)
