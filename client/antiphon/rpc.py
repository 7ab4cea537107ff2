"""Connections to the services, and the client's side of the stream protocol."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from antiphon.errors import Busy, Error, Idle, InvalidInput, Unavailable
from antiphon.v1 import codec_pb2, codec_pb2_grpc, lm_pb2, lm_pb2_grpc

Result = TypeVar("Result")

ANSWER_TIMEOUT = 10  # seconds, for what a server answers without running its model
_ADDRESS = re.compile(r"(\[[^\]]+\]|[^\s:/\[\]]+):(\d{1,5})")
_OPTIONS = (
    # A shared connection would keep refusing for a while after its server had come back.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),  # without this, the one above bounds nothing
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True, eq=False)
class ServiceKind:
    name: str  # as in `antiphon serve NAME`
    title: str
    default_address: str
    stub: Callable[[grpc.aio.Channel], Any]
    info_request: Message

    def addresses(self, given: str | None) -> list[str]:
        """The addresses given, else those in the environment, else the default."""
        text = given or os.environ.get(f"ANTIPHON_{self.name.upper()}") or self.default_address
        addresses = [address.strip() for address in str(text).split(",")]
        for address in addresses:
            if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts[2]) < 65_536:
                raise InvalidInput(
                    f"{address!r} is not an address of the {self.title} service; write host:port, "
                    f"like {self.default_address}"
                )
        return addresses


CODEC = ServiceKind(
    "codec",
    "codec",
    "localhost:50051",
    codec_pb2_grpc.CodecServiceStub,
    codec_pb2.CodecServiceGetInfoRequest(),
)
LM = ServiceKind(
    "lm", "LM", "localhost:50052", lm_pb2_grpc.LmServiceStub, lm_pb2.LmServiceGetInfoRequest()
)


class Connection:
    """One call's channel to one server. Closing it cancels its streams, which frees their slots."""

    info: Any  # the server's answer to GetInfo

    def __init__(self, kind: ServiceKind, address: str) -> None:
        self.kind = kind
        self.address = address
        self._channel = grpc.aio.insecure_channel(address, options=_OPTIONS)
        self.stub = kind.stub(self._channel)

    async def __aenter__(self) -> Self:
        try:
            self.info = await self.stub.GetInfo(self.kind.info_request, timeout=ANSWER_TIMEOUT)
        except BaseException as error:
            await self._channel.close()
            if isinstance(error, grpc.aio.AioRpcError):
                raise self._explain_unreachable(error) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    def __str__(self) -> str:
        return f"the {self.kind.title} service at {self.address}"

    def explain(self, error: grpc.aio.AioRpcError) -> Error:
        """The exception for a stream's status."""
        status, details = error.code(), error.details() or error.code().name
        if status in (Unavailable.status, grpc.StatusCode.CANCELLED):
            return Unavailable(f"{self} went away ({details}); start a new call once it is back")
        if status == Busy.status and "larger than max" in details:  # gRPC's own use of the status
            return InvalidInput(f"{self} refused an oversized message: {details}")
        kinds = {kind.status: kind for kind in (InvalidInput, Busy, Idle)}
        return kinds.get(status, Error)(f"{self}: {details}")

    def _explain_unreachable(self, error: grpc.aio.AioRpcError) -> Error:
        name, details = self.kind.name, error.details() or error.code().name
        remedy = f"or give its address with --{name}, {name}= or ANTIPHON_{name.upper()}"
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(
                f"the server at {self.address} is not the {self.kind.title} service; are the "
                "codec and LM addresses swapped?"
            )
        if "still loading" in details:
            return Unavailable(f"{self}: {details}")
        cause = details.rpartition(": ")[2]  # gRPC puts a long trail before the reason
        return Unavailable(
            f"cannot reach {self} ({cause}); start it with `antiphon serve`, {remedy}"
        )


async def connect(
    resources: contextlib.AsyncExitStack,
    kind: ServiceKind,
    addresses: list[str],
    use: Callable[[Connection], Awaitable[Result]],
) -> Result:
    """Calls `use` on the first server that is up and has room. `resources` owns the connection."""
    failures: list[Busy | Unavailable] = []
    for address in addresses:
        try:
            async with contextlib.AsyncExitStack() as attempt:
                result = await use(await attempt.enter_async_context(Connection(kind, address)))
                resources.push_async_exit(attempt.pop_all())
                return result
        except (Busy, Unavailable) as failure:
            failures.append(failure)
    any_busy = any(isinstance(failure, Busy) for failure in failures)
    raise (Busy if any_busy else Unavailable)("; ".join(map(str, failures)))


async def get_info(kind: ServiceKind, addresses: list[str]) -> Any:
    async def read(connection: Connection) -> Any:
        return connection.info

    async with contextlib.AsyncExitStack() as resources:
        return await connect(resources, kind, addresses, read)


class _StatusKeeper:
    """Stops `grpc.aio` from replacing a server's status with INTERNAL when a write races it.

    The write then waits for the real status. See https://github.com/grpc/grpc/issues/36066.
    """

    def __init__(self, core_call: Any) -> None:
        self._core_call = core_call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core_call, name)

    def set_internal_error(self, _: str) -> None:
        pass


class FrameStream:
    """An accepted stream. `send` and `receive` must run in separate tasks."""

    def __init__(self, connection: Connection, call: Any, request_type: type[Any]) -> None:
        self._connection = connection
        self._call = call
        self._request_type = request_type
        if hasattr(call, "_cython_call"):
            call._cython_call = _StatusKeeper(call._cython_call)

    @classmethod
    async def open(cls, connection: Connection, call: Any, configuration: Message) -> Self:
        stream = cls(connection, call, type(configuration))
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                await stream.write(configuration)
                response = await stream.read()
        except TimeoutError:
            raise Unavailable(f"{connection} did not answer in {ANSWER_TIMEOUT} s") from None
        if response is None or not response.HasField("accepted"):
            raise Error(f"{connection} did not accept the stream, and gave no reason")
        return stream

    async def send(self, frames: AsyncIterable[Any]) -> None:
        """Numbers and sends the frames, then closes this side."""
        index = 0
        async for frame in frames:
            frame.index = index
            if not await self.write(self._request_type(frame=frame)):
                return
            index += 1
        await self._call.done_writing()

    async def receive(self) -> AsyncGenerator[Any, None]:
        while (response := await self.read()) is not None:
            yield response.frame

    async def write(self, request: Message) -> bool:
        """False once the stream has ended. The reason is for `read` to report."""
        try:
            await self._call.write(request)
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            return False
        return True

    async def read(self) -> Any:
        try:
            response = await self._call.read()
        except grpc.aio.AioRpcError as error:
            raise self._connection.explain(error) from None
        return response if isinstance(response, Message) else None
