"""`/api/recording`: an upload's transcript, with its progress, as lines of the page's events."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from antiphon import Error, InvalidInput
from antiphon_gateway.backend import Backend
from antiphon_gateway.bodies import read_form, stream_response
from antiphon_gateway.outcomes import outcome, recording_failure
from antiphon_gateway.routes.page.events import error_event, warning_events, words_of
from antiphon_gateway.uploads import Upload

_HEADERS = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}


async def transcribe(request: web.Request, backend: Backend) -> web.StreamResponse:
    if not isinstance(file := (await read_form(request, "file")).get("file"), Upload):
        raise InvalidInput("the form must have an audio `file`")
    frames = await backend.hear(file, {}, turns=True)

    async def events() -> AsyncIterator[dict[str, Any]]:
        yield {"type": "ready", "seconds": await file.duration()}
        warnings, told = outcome.get().warnings, 0
        try:
            with recording_failure():
                async for _, found, seconds in frames:
                    for warning in warning_events(warnings[told:]):
                        told += 1
                        yield warning
                    heard = words_of(found)
                    yield {"type": "frame", "index": None, "seconds": seconds, "heard": heard}
            yield {"type": "done"}
        except Error as error:
            yield error_event(error)

    async with contextlib.aclosing(frames):
        lines = (f"{json.dumps(event)}\n".encode() async for event in events())
        return await stream_response(request, lines, _HEADERS)
