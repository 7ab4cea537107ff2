"""Reading requests' bodies within their limits, and streaming answers."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Mapping
from email.message import Message
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError
from multidict import MultiDict

from antiphon import Error, Idle, InvalidInput
from antiphon_gateway.errors import TooLarge
from antiphon_gateway.intake import INTAKE, LARGEST_TEXT
from antiphon_gateway.outcomes import recording_failure
from antiphon_gateway.sockets import json_object
from antiphon_gateway.uploads import UPLOADS, Upload

_LEAST_RATE = 500  # bytes a second, below which a body has stalled
_MAX_FIELDS = 100  # in a form
_CHUNK = 1 << 16  # bytes


@contextlib.asynccontextmanager
async def _reading(request: web.Request, what: str, is_text: bool = False) -> AsyncIterator[None]:
    """Turns whatever goes wrong with a body into the error that its caller should see."""
    seconds = request.app[UPLOADS].settings.request_timeout
    try:
        _check_size(request, request.content_length or 0, is_text)
        if is_text:
            request.app[INTAKE].hold(request.protocol, request.content_length or LARGEST_TEXT)
        async with asyncio.timeout(seconds) as timeout:
            extender = asyncio.create_task(_extend_while_flowing(request, timeout, seconds))
            try:
                yield
            finally:
                extender.cancel()
    except TooLarge:  # which is a ValueError too
        raise
    except TimeoutError:
        raise Idle(f"the request's body stalled for {seconds:g} s") from None
    except web.HTTPRequestEntityTooLarge:  # text of no stated length
        _check_size(request, math.inf, is_text=True)
    except (
        AssertionError,
        HttpProcessingError,
        LookupError,
        RecursionError,
        RuntimeError,
        ValueError,
        web.RequestPayloadError,
    ):
        raise InvalidInput(f"the request's body is not {what}") from None
    finally:
        request.app[INTAKE].hold(request.protocol, 0)


async def _extend_while_flowing(
    request: web.Request, timeout: asyncio.Timeout, seconds: float
) -> None:
    """Restarts the timeout whenever enough bytes have come. A mere trickle does not restart it."""
    counted = 0
    while not timeout.expired():
        if request.content.total_bytes - counted >= _LEAST_RATE * seconds:
            counted = request.content.total_bytes
            timeout.reschedule(asyncio.get_running_loop().time() + seconds)
        await asyncio.sleep(seconds / 10)


def _check_size(request: web.Request, size: float, is_text: bool = False) -> None:
    most = min(
        request.app[UPLOADS].settings.max_upload * 1e6, LARGEST_TEXT if is_text else math.inf
    )
    if size > most:
        what = "request's text" if is_text else "request"
        raise TooLarge(f"the {what} is too large: it may have {most / 1e6:g} MB")


async def read_form(request: web.Request, file_field: str) -> Any:
    """Parses a form. Its files are `Upload`s, as `file_field` is even if it has no file name."""
    is_text = request.content_type != "multipart/form-data"
    async with _reading(request, "a valid form", is_text):
        if is_text:
            return await request.post()
        # `post` would leave the files of a caller who hangs up to the garbage collector.
        form, parts = MultiDict[object](), await request.multipart()
        while (part := await parts.next()) is not None:
            if not isinstance(part, BodyPartReader) or len(form) == _MAX_FIELDS:
                raise ValueError
            so_far = sum(len(value) for value in form.values() if isinstance(value, str))
            form.add(*await _read_field(request, part, file_field, so_far))
        return form


async def read_audio_form(request: web.Request) -> tuple[Any, Upload]:
    """A form, and the recording that is its `file`."""
    if not isinstance(file := (form := await read_form(request, "file")).get("file"), Upload):
        raise InvalidInput("the form must have an audio `file`")
    return form, file


async def _read_field(
    request: web.Request, part: BodyPartReader, file_field: str, text_so_far: int
) -> tuple[str, str | Upload]:
    headers = _parsed(part.headers)
    if not isinstance(name := headers.get_param("name", header="Content-Disposition"), str):
        raise ValueError
    is_file = name == file_field or headers.get_filename()
    file = _new_file(request, file_field, headers) if is_file else None
    text = bytearray()
    while data := await part.read_chunk(_CHUNK):
        _check_size(request, request.content.total_bytes)
        if file:
            file.write(part.decode(data))
            await asyncio.sleep(0)  # a fast upload must not keep the loop from live callers
        else:
            text += data
            _check_size(request, text_so_far + len(text), is_text=True)
            request.app[INTAKE].hold(request.protocol, text_so_far + len(text))
    if file and (file.tell() or headers.get_filename()):  # a browser sends a blank field too
        file.seek(0)
        return name, file
    return name, part.decode(bytes(text)).decode(part.get_charset(default="utf-8"))


def _new_file(request: web.Request, label: str, headers: Message) -> Upload:
    return request.app[UPLOADS].new_file(
        label, headers.get_filename(""), headers.get_content_type()
    )


def _parsed(headers: Mapping[str, str]) -> Message:
    """aiohttp's own parser gives up on a file name with two semicolons."""
    message = Message()
    for name in ("Content-Type", "Content-Disposition"):
        message[name] = headers.get(name, "")
    return message


async def read_json(request: web.Request) -> dict[str, Any]:
    async with _reading(request, "a JSON object", is_text=True):
        text = await request.text()
    return json_object(text, "the request's body")


async def read_file(request: web.Request) -> Upload:
    """Spools a whole body to disk. The file is removed when the request ends."""
    async with _reading(request, "whole"):
        file = _new_file(request, "the upload", _parsed(request.headers))
        async for data in request.content.iter_any():
            _check_size(request, request.content.total_bytes)
            file.write(data)
    file.seek(0)
    return file


async def stream_response(
    request: web.Request, parts: AsyncIterator[bytes], headers: Mapping[str, str]
) -> web.StreamResponse:
    """Streams the parts as a response's body.

    The headers wait for the first part, so an early failure still gets an error status. A later
    failure aborts the connection, so that the caller cannot take the body for complete.
    """
    first, response = await anext(parts), web.StreamResponse(headers=headers)
    try:
        with recording_failure():
            await response.prepare(request)
            await response.write(first)
            async for part in parts:
                await response.write(part)
    except (ConnectionError, Error):
        if request.transport:
            request.transport.abort()
    return response
