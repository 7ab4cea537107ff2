"""The client's side of `Multiplex`, the one RPC that carries many streams to a server."""

import asyncio
import contextlib
import contextvars
import itertools
import math
import time
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError, Message

from antiphon.errors import Error, InvalidInput, Unavailable
from antiphon.transport.statuses import error_for, explain
from antiphon.v1.multiplex_pb2 import Cancel, ClientPart, End, Finish, MultiplexRequest, Open
from antiphon.wire.metadata import Metadata, reason_in
from antiphon.wire.outbox import MAX_PART_BYTES, PartOutbox
from antiphon.wire.stream import Link, Sink

# Messages are at least a tick apart, so that each has many frames. A tick grows with the streams,
# as it is worth its delay only where it saves many messages.
_TICK_PER_STREAM, _SHORTEST_TICK, _LONGEST_TICK = 40e-6, 0.001, 0.008  # seconds
_CANCEL_TIMEOUT = 2  # seconds, for which a server that may have hung is waited for
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Peer(Protocol):
    """A multiplexer's server. Its `str` names it in error messages."""

    heard_at: float  # on the monotonic clock


class Multiplexer:
    """One `Multiplex` RPC, which lasts for as long as it has streams."""

    def __init__(self, call: Any, server: Peer) -> None:
        self.is_open = True
        self.outbox = PartOutbox(MultiplexRequest)
        self.streams: dict[int, _Stream] = {}
        self._call = call
        self._server = server
        self._numbers = itertools.count()
        self._tasks = [
            asyncio.create_task(job, context=contextvars.Context())  # they are no one call's
            for job in (self._read(), self._write())
        ]

    def open(self, opening: Open, response: type[Message], sink: Sink) -> Link:
        """Starts a stream, whose responses go to the sink."""
        number = next(self._numbers)
        self.streams[number] = stream = _Stream(self, number, response, sink)
        self.outbox.put(number, ClientPart(stream=number, open=opening))
        return stream

    def remove(self, number: int, failure: Error | None = None) -> None:
        """Ends a stream, and with the last one, the RPC."""
        if stream := self.streams.pop(number, None):
            stream.close(failure)
            self.outbox.discard(number)
            if not self.streams:
                self.is_open = False
                self._call.cancel()
                for task in self._tasks:
                    task.cancel()

    def fail(self, failure: Error) -> None:
        for number in list(self.streams):
            self.remove(number, type(failure)(*failure.args, reason=failure.reason))

    async def _write(self) -> None:
        outbox, sent_at = self.outbox, 0.0
        # A write raises one of these once the RPC has ended, for a cause that the reader reports.
        with contextlib.suppress(
            grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError
        ):
            while True:
                await outbox.wait()
                tick = min(_TICK_PER_STREAM * len(self.streams), _LONGEST_TICK)
                may_grow = outbox.size < MAX_PART_BYTES and len(outbox) < len(self.streams)
                if may_grow and tick >= _SHORTEST_TICK and time.monotonic() < sent_at + tick:
                    await asyncio.sleep(sent_at + tick - time.monotonic())
                sent_at = time.monotonic()
                await self._call.write(outbox.take())

    async def _read(self) -> None:
        failure: Error = Unavailable(f"{self._server} went away (its connection was closed)")
        try:
            while (response := await self._call.read()) is not grpc.aio.EOF:
                self._server.heard_at = time.monotonic()
                for part in response.parts:
                    if (kind := part.WhichOneof("kind")) == "end":
                        self.remove(part.stream, self._failure_in(part.end))
                    elif stream := self.streams.get(part.stream):
                        stream.receive(kind, part)
        except grpc.aio.AioRpcError as error:
            # gRPC reports INTERNAL for any status that a write races (grpc/grpc#36066). Streams'
            # own statuses come as parts, so all that can be lost is why the connection ended.
            if error.code() != grpc.StatusCode.INTERNAL:
                failure = explain(error, str(self._server))
            self._server.heard_at = -math.inf  # so it is asked again, and says what is wrong
        finally:
            self.fail(failure)

    def _failure_in(self, end: End) -> Error | None:
        if not end.code:
            return None
        status = _CODES.get(end.code, grpc.StatusCode.UNKNOWN)
        return error_for(status, end.message, reason_in(end.metadata.items()), str(self._server))


def opening_of(rpc: str, metadata: Metadata, request: Message) -> Open:
    opening = Open(rpc=rpc, metadata=dict(metadata), request=request.SerializeToString())
    if opening.ByteSize() > MAX_PART_BYTES:
        raise InvalidInput(f"the options are oversized: they may take {MAX_PART_BYTES:,} bytes")
    return opening


class _Stream:
    """The `Link` of one stream in a `Multiplexer`."""

    def __init__(self, rpc: Multiplexer, number: int, response: Any, sink: Sink) -> None:
        self._rpc, self._outbox, self._number = rpc, rpc.outbox, number
        self._response = response
        self._frame_type = type(getattr(response(), "frame", response()))
        self._sink: Sink | None = sink  # until the stream is over or cancelled
        self._closed: asyncio.Future[None] = asyncio.Future()

    def put_frame(self, frame: Message) -> None:
        if self._sink:
            self._outbox.put(self._number, frame.SerializeToString())

    def put(self, message: Message) -> None:
        self._put_part(request=message.SerializeToString())

    def end(self, failure: Exception | None = None) -> None:
        self._put_part(finish=Finish())

    def cancel(self) -> asyncio.Future[None]:
        if self._sink:
            self._outbox.discard(self._number)
            self._put_part(cancel=Cancel(confirm=True))
            self._sink, loop = None, self._closed.get_loop()
            timer = loop.call_later(_CANCEL_TIMEOUT, self._rpc.remove, self._number)
            self._closed.add_done_callback(lambda _: timer.cancel())
        return self._closed

    def receive(self, kind: str | None, part: Any) -> None:
        if not (sink := self._sink):
            return
        try:
            if kind == "frame":
                sink.put_frame(self._frame_type.FromString(part.frame))
            elif kind == "response":
                sink.put(self._response.FromString(part.response))
            elif kind:
                sink.put(self._response(**{kind: getattr(part, kind)}))
        except DecodeError:
            sink.end(Error("the server sent a message that is not valid protobuf"))

    def close(self, failure: Error | None) -> None:
        if sink := self._sink:
            self._sink = None
            sink.end(failure)
        self._closed.set_result(None)

    def _put_part(self, **kind: Any) -> None:
        if self._sink:
            self._outbox.put(self._number, ClientPart(stream=self._number, **kind))
