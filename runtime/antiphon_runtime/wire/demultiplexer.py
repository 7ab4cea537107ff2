"""The server's side of `Multiplex`, the one RPC that carries many of a client's streams."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError, Message

from antiphon.errors import Error, Idle, InvalidInput
from antiphon.tasks import Changes, until_first_ends
from antiphon.v1.multiplex_pb2 import ClientPart, End, MultiplexResponse, ServerPart
from antiphon.wire.outbox import PartOutbox
from antiphon_runtime.serving.streams import ServerStream
from antiphon_runtime.wire.plain import (
    NOT_PROTOBUF,
    Context,
    StreamOpener,
    abort,
    trailing_metadata,
)

_MAX_UNSENT_BYTES = 4 << 20  # past which a client that does not read is not read either


class Cancelled(Error):
    status = grpc.StatusCode.CANCELLED


@dataclass(slots=True)
class _Responses:
    """The `Sink` of one stream's responses, which makes a part of each."""

    outbox: PartOutbox
    number: int
    writable: asyncio.Event

    def put_frame(self, frame: Message) -> None:
        self._put(frame.SerializeToString())

    def put(self, message: Any) -> None:
        if (kind := message.WhichOneof("kind")) in ("accepted", "notice"):
            self._put(ServerPart(stream=self.number, **{kind: getattr(message, kind)}))
        else:
            self._put(ServerPart(stream=self.number, response=message.SerializeToString()))

    def end(self, failure: Exception | None = None) -> None:
        end = End()
        if isinstance(failure, Error):
            code, metadata = failure.status.value[0], trailing_metadata(failure)
            end = End(code=code, message=str(failure), metadata=metadata)
        self._put(ServerPart(stream=self.number, end=end))

    def _put(self, part: bytes | ServerPart) -> None:
        self.outbox.put(self.number, part)
        if self.outbox.size > _MAX_UNSENT_BYTES:
            self.writable.clear()


class _Carried(NamedTuple):
    stream: ServerStream
    request_type: Any
    frame_type: Any  # None if its requests have no frames


class Demultiplexer:
    """Serves one `Multiplex` RPC. Each of its streams runs as it would in an RPC of its own."""

    def __init__(
        self,
        context: Context,
        open_stream: StreamOpener,
        requests: Mapping[str, Any],
        idle_timeout: float,
    ) -> None:
        """`requests` has the request type of each streaming RPC, by its name."""
        self._context = context
        self._open_stream = open_stream
        self._requests = requests
        self._idle_timeout = idle_timeout
        self._outbox = PartOutbox(MultiplexResponse)
        self._streams: dict[int, _Carried] = {}
        self._used_at = time.monotonic()
        self._writable, self._sends = asyncio.Event(), Changes()
        self._is_sending = False

    async def serve(self) -> None:
        self._writable.set()
        try:
            await until_first_ends(self._read(), self._write(), self._time_out())
        except grpc.aio.BaseError:  # the client has gone
            pass
        except DecodeError:
            await abort(self._context, InvalidInput(NOT_PROTOBUF))
        except Error as error:
            await abort(self._context, error)
        finally:
            for carried in self._streams.values():
                carried.stream.cancel()

    async def _read(self) -> None:
        while isinstance(request := await self._context.read(), Message):
            for part in request.parts:  # type: ignore[attr-defined]
                self._take(part)
            await self._writable.wait()
        if self._streams:
            await asyncio.wait([carried.stream.task for carried in self._streams.values()])
        await self._sends.until(lambda: not (self._outbox.size or self._is_sending))

    def _take(self, part: ClientPart) -> None:
        carried, kind = self._streams.get(part.stream), part.WhichOneof("kind")
        if kind == "cancel":
            self._cancel(part.stream, part.cancel.confirm)
        elif carried is None:
            if kind == "open":
                self._open(part)
        else:
            stream, request_type, frame_type = carried
            try:
                if kind == "frame" and frame_type:
                    stream.put_frame(frame_type.FromString(part.frame))
                elif kind == "request":
                    stream.put(request_type.FromString(part.request))
                elif kind == "finish":
                    stream.end()
                elif kind:
                    problem = "was opened twice" if kind == "open" else "takes no frames"
                    stream.end(InvalidInput(f"stream {part.stream} {problem}"))
            except DecodeError:
                stream.end(InvalidInput(NOT_PROTOBUF))

    def _open(self, part: ClientPart) -> None:
        number, opening = part.stream, part.open
        responses = _Responses(self._outbox, number, self._writable)
        if not (request_type := self._requests.get(opening.rpc)):
            names = " and ".join(self._requests)
            responses.end(InvalidInput(f"this server multiplexes only {names}"))
            return

        def forget(_: object) -> None:
            del self._streams[number]
            self._used_at = time.monotonic()

        stream = self._open_stream(opening.rpc, dict(opening.metadata), responses, self._writable)
        stream.task.add_done_callback(forget)
        frame = getattr(request_type(), "frame", None)
        self._streams[number] = _Carried(stream, request_type, frame and type(frame))
        self._take(ClientPart(stream=number, request=opening.request))

    def _cancel(self, number: int, confirm: bool) -> None:
        responses = _Responses(self._outbox, number, self._writable)

        def on_freed(_: object = None) -> None:
            self._outbox.discard(number)
            if confirm:
                responses.end(Cancelled("the stream was cancelled"))

        if carried := self._streams.get(number):
            carried.stream.hang_up().add_done_callback(on_freed)
        elif confirm:  # it has ended, or its opening was never sent
            on_freed()

    async def _write(self) -> None:
        while True:
            await self._outbox.wait()
            self._is_sending = True
            await self._context.write(self._outbox.take())
            self._is_sending = False
            self._sends.notify()
            if self._outbox.size <= _MAX_UNSENT_BYTES:
                self._writable.set()

    async def _time_out(self) -> None:
        while self._streams or time.monotonic() - self._used_at < self._idle_timeout:
            await asyncio.sleep(self._idle_timeout)
        raise Idle(f"this RPC has had no stream for {self._idle_timeout:g} s")
