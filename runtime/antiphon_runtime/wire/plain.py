"""A stream on an RPC of its own, as grpcurl and clients in other languages open it."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Protocol, TypeAlias

import grpc
from google.protobuf.message import DecodeError, Message

from antiphon.errors import Error, InvalidInput
from antiphon.wire.mailbox import Mailbox
from antiphon.wire.metadata import REASON
from antiphon.wire.stream import Sink
from antiphon_runtime.serving.streams import ServerStream

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
NOT_PROTOBUF = "a message is not valid protobuf for this RPC"


class StreamOpener(Protocol):
    def __call__(
        self, rpc: str, metadata: Mapping[str, Any], caller: Sink, writable: asyncio.Event
    ) -> ServerStream:
        """Starts to serve a stream. `writable` is set while the caller keeps up with reading."""


class PlainRpc:
    """The `Sink` of a stream's responses, which writes each as a gRPC message."""

    def __init__(self, context: Context, response: Callable[..., Message]) -> None:
        self._context, self._response = context, response
        self._unsent = Mailbox()
        self._writable = asyncio.Event()

    def put_frame(self, frame: Message) -> None:
        self.put(self._response(frame=frame))

    def put(self, message: Message) -> None:
        self._unsent.put(message)
        self._writable.clear()

    def end(self, failure: Exception | None = None) -> None:
        self._unsent.put(failure)

    async def serve(self, open_stream: StreamOpener, rpc: str) -> None:
        self._writable.set()
        stream = open_stream(rpc, metadata_of(self._context), self, self._writable)
        reader = asyncio.create_task(self._read(stream))
        try:
            while (response := await self._unsent.get()) is not None:
                await self._context.write(response)
                if not self._unsent:
                    self._writable.set()
        except Error as error:
            await abort(self._context, error)
        except grpc.aio.BaseError:  # the caller has gone
            pass
        finally:
            reader.cancel()
            stream.cancel()

    async def _read(self, stream: ServerStream) -> None:
        """Such a client may send any number of frames ahead, so they are read as there is room."""
        try:
            is_first = True
            while isinstance(request := await self._context.read(), Message):
                if request.WhichOneof("kind") == "frame" and not is_first:
                    await stream.wait_for_room()
                    await self._writable.wait()
                    stream.put_frame(request.frame)  # type: ignore[attr-defined]
                else:
                    stream.put(request)
                is_first = False
            stream.end()
        except DecodeError:
            stream.end(InvalidInput(NOT_PROTOBUF))
        except grpc.aio.BaseError:
            stream.cancel()


def metadata_of(context: Context) -> dict[str, Any]:
    return dict(context.invocation_metadata() or ())


def trailing_metadata(error: Error) -> dict[str, str]:
    return {REASON: error.reason.value} if error.reason else {}


async def abort(context: Context, error: Error) -> NoReturn:
    """Ends an RPC with an error's status, message and reason."""
    await context.abort(error.status, str(error), tuple(trailing_metadata(error).items()))
