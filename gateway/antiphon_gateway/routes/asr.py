"""`/api/asr-streaming`: moshi-server's msgpack WebSocket, and its form for whole files."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any

import msgpack
import numpy as np
from aiohttp import web
from numpy.typing import NDArray

from antiphon import Busy, Error, InvalidInput, Marker, Word
from antiphon.frames import Samples
from antiphon_gateway.backend import Backend, speaker_field
from antiphon_gateway.bodies import read_file
from antiphon_gateway.live_transcription import transcribe_live
from antiphon_gateway.opus import OpusReader
from antiphon_gateway.sockets import Socket

# In msgpack: a map of two entries, in either order, up to the marker of the array's first item.
_AUDIO = b"\xa4type\xa5Audio"
_AUDIO_HEAD = re.compile(
    b"\x82(?P<type>%b)?\xa3pcm(?:\xdc(?P<count16>..)|\xdd(?P<count32>....))(?P<marker>.)" % _AUDIO,
    re.S,
)
_FLOATS = {
    marker: np.dtype([("marker", "u1"), ("value", value)])
    for marker, value in {b"\xca": ">f4", b"\xcb": ">f8"}.items()
}
_pack = msgpack.Packer().pack  # as `packb` allocates a large buffer for each message


class _StartOver(Exception):
    """The caller sent `Init`."""


async def asr_socket(request: web.Request, backend: Backend) -> web.StreamResponse:
    socket = Socket()

    async def send(message: dict[str, Any]) -> None:
        await socket.send_bytes(_pack(message))

    async def blocks() -> AsyncIterator[Samples | Marker]:
        reader, is_fresh = None, True
        await send({"type": "Ready"})
        async for data in socket.messages():
            match None if isinstance(data, str) else unpack(data):
                case None:
                    continue  # as moshi-server ignores text
                case {"type": "Audio", "pcm": np.ndarray() as samples}:
                    yield samples
                case {"type": "Audio", "pcm": list(pcm)}:
                    yield _samples(pcm)
                case {"type": "OggOpus", "data": bytes() | list() as ogg}:
                    reader = reader or OpusReader()  # only now, as its package may be missing
                    for samples in reader.read(_bytes(ogg)):
                        yield samples
                case {"type": "Marker", "id": int(identifier)}:
                    yield Marker(identifier)
                case {"type": "Init"}:
                    if not is_fresh:
                        raise _StartOver
                    await send({"type": "Ready"})
                    continue
                case _:
                    raise InvalidInput(
                        "a message must be Audio, OggOpus, Marker or Init, with its field"
                    )
            is_fresh = False

    async def transcribe() -> None:
        async with backend.session() as session:
            results = transcribe_live(session, blocks(), turns=False, **backend.call)
            async for chunk, events, _ in results:
                if chunk and len(chunk.pause):
                    step = {"step_idx": chunk.index, "prs": chunk.pause.tolist(), "buffered_pcm": 0}
                    await send({"type": "Step"} | step)
                for event in events:
                    for message in _messages(event):
                        await send(message)

    async def serve() -> None:
        while True:
            with contextlib.suppress(_StartOver):
                return await transcribe()

    return await socket.run(request, serve, lambda error: send(error_message(error)))


async def asr_file(request: web.Request, backend: Backend) -> web.StreamResponse:
    async with contextlib.aclosing(
        await backend.hear(await read_file(request), request.query)
    ) as frames:
        events = [event async for heard in frames for event in heard.events]
    return web.json_response([message for event in events for message in _messages(event)])


def _messages(event: object) -> list[dict[str, Any]]:
    if isinstance(event, Word):
        start = {"type": "Word", "text": event.text, "start_time": event.start}
        return [start | speaker_field(event), {"type": "EndWord", "stop_time": event.end}]
    return [{"type": "Marker", "id": event.id}] if isinstance(event, Marker) else []


def error_message(error: Error) -> dict[str, Any]:
    """An error as moshi-server sends it. Its clients know a full server by these words."""
    text = "no free channels" if isinstance(error, Busy) else str(error)
    return {"type": "Error", "message": text}


def unpack(data: bytes) -> object:
    try:
        return _unpack_floats(data) or msgpack.unpackb(data) or {}
    except (TypeError, ValueError, msgpack.UnpackException):
        raise InvalidInput("a message is not valid msgpack") from None


def _unpack_floats(data: bytes) -> dict[str, Any] | None:
    """Reads the usual `Audio` message as an array, without making an object of each sample.

    None if the message is any other, or if its floats are not all of one width.
    """
    if not (head := _AUDIO_HEAD.match(data)) or not (item := _FLOATS.get(marker := head["marker"])):
        return None
    start, count = head.start("marker"), int.from_bytes(head["count16"] or head["count32"])
    end = start + count * item.itemsize
    rest, markers = data[end:], data[start : end : item.itemsize]
    if rest != (b"" if head["type"] else _AUDIO) or markers != marker * count:
        return None
    values = np.frombuffer(data, item, count, start)["value"]
    return {"type": "Audio", "pcm": values.astype(values.dtype.type)}  # in this CPU's byte order


def _samples(pcm: list[Any]) -> NDArray[Any]:
    if not set(map(type, pcm)) <= {float, int}:
        raise InvalidInput("pcm must be a list of numbers")
    return np.array(pcm, dtype=float)


def _bytes(data: bytes | list[Any]) -> bytes:
    """Rust clients write bytes as a list."""
    try:
        return bytes(data)
    except (TypeError, ValueError):
        raise InvalidInput("data must be bytes") from None
