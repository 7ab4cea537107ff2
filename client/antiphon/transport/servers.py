"""The connection to each server, which all of an event loop's calls share."""

import asyncio
import math
import time
import weakref
from typing import Any, ClassVar

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from antiphon.errors import Error, Unavailable
from antiphon.security import Security
from antiphon.transport.forks import starting_grpc
from antiphon.transport.priority import Priority
from antiphon.transport.services import ServiceKind
from antiphon.transport.statuses import ANSWER_TIMEOUT, explain, explain_unreachable
from antiphon.v1.multiplex_pb2_grpc import MultiplexServiceStub
from antiphon.wire.metadata import CALL_ID, PRIORITY, Metadata
from antiphon.wire.multiplexer import Multiplexer, opening_of
from antiphon.wire.stream import Link, Sink

_QUIET = 1  # seconds without a message, after which a server with streams is asked if it is there
_FRESH = 2  # seconds after a server's last message, for which its description is taken on trust
_LINGER = 60  # seconds that an unused connection stays open
_OPTIONS = (
    # gRPC's own pool would keep refusing for a while after a server had come back.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


class Server:
    """One replica of a service: its channel, its description, and a watch for its silence."""

    _shared: ClassVar[dict[tuple[object, ...], "Server"]] = {}

    def __init__(self, kind: ServiceKind, address: str, target: str, security: Security) -> None:
        self.kind = kind
        self.address = address  # as it was given
        self.target = target  # as it was resolved
        self.info: Any = None  # its last answer to GetInfo
        self.failure: Error | None = None  # if its last GetInfo failed
        self.asked_at = self.heard_at = -math.inf  # on the monotonic clock
        self.opening = 0  # streams that have chosen it and are not yet open
        self.users = weakref.WeakSet[object]()  # that keep its connection open between calls
        self._capacity = 0.0  # streams of ours: those open at its last GetInfo, plus its room then
        self._security = security
        self._channel: grpc.aio.Channel | None = None
        self._multiplexers: dict[str | None, Multiplexer] = {}  # by priority
        self._asking: asyncio.Task[None] | None = None
        self._keeper: asyncio.Task[None] | None = None

    @classmethod
    def shared(cls, kind: ServiceKind, address: str, target: str, security: Security) -> "Server":
        key = (asyncio.get_running_loop(), kind, address, target, security)
        if key not in cls._shared:
            server = cls._shared[key] = cls(kind, address, target, security)
            server._keeper = asyncio.create_task(server._keep(key))
        return cls._shared[key]

    @classmethod
    async def release(cls, user: object) -> None:
        """Closes the connections that nobody else is using."""
        loop, keepers = asyncio.get_running_loop(), []
        for key, server in list(cls._shared.items()):
            if key[0] is loop and user in server.users:
                server.users.discard(user)
                if server._keeper and not (server.users or server.load):
                    del cls._shared[key]
                    server._keeper.cancel()
                    keepers.append(server._keeper)
        if keepers:
            await asyncio.wait(keepers)

    def __str__(self) -> str:
        return self.kind.describe(self.address)

    @property
    def streams(self) -> int:
        return sum(len(multiplexer.streams) for multiplexer in self._multiplexers.values())

    @property
    def load(self) -> int:
        return self.streams + self.opening

    @property
    def room(self) -> float:
        """How many more streams it probably takes: what it last said, less those opened since."""
        return self._capacity - self.load

    def note_full(self) -> None:
        self._capacity = min(self._capacity, self.streams)

    @property
    def is_known(self) -> bool:
        """Whether `info` can be used without asking again: it is the same process, and is alive."""
        is_recent = time.monotonic() - self.heard_at < _FRESH
        return is_recent and self.failure is None and self._is_connected

    def refresh(self) -> asyncio.Task[None]:
        """Asks for its description, unless that is under way. The task sets `info` or `failure`."""
        if self._asking is None or self._asking.done():
            self.asked_at = time.monotonic()
            self._asking = asyncio.create_task(self._get_info())
        return self._asking

    async def ask(self, rpc: str, request: Message, call_id: str) -> Any:
        """A unary RPC."""
        try:
            return await self._call(rpc, request, [(CALL_ID, call_id)])
        except grpc.aio.AioRpcError as error:
            raise explain(error, str(self)) from None

    def open(self, rpc: str, metadata: Metadata, request: Message, sink: Sink) -> Link:
        """Starts a stream with its first request. Its responses go to the sink.

        Each priority has its own `Multiplex` RPC, so that no live frame is sent behind a file's.
        """
        opening, priority = opening_of(rpc, metadata, request), dict(metadata).get(PRIORITY)
        if not ((multiplexer := self._multiplexers.get(priority)) and multiplexer.is_open):
            call = MultiplexServiceStub(self._channel).Multiplex(metadata=self._security.metadata)
            multiplexer = self._multiplexers[priority] = Multiplexer(call, self)
        response = GetMessageClass(self.kind.descriptor.methods_by_name[rpc].output_type)
        return multiplexer.open(opening, response, sink)

    @property
    def _is_connected(self) -> bool:
        return bool(self._channel and self._channel.get_state() == grpc.ChannelConnectivity.READY)

    async def _call(self, rpc: str, request: Message, metadata: Metadata) -> Any:
        metadata = [*metadata, *self._security.metadata]
        return await getattr(self._stub, rpc)(request, timeout=ANSWER_TIMEOUT, metadata=metadata)

    async def _get_info(self) -> None:
        # A channel that has failed would wait ever longer before it tried again.
        if not (self._is_connected or self.load):
            await self._reconnect()
        try:
            self.info = await self._call("GetInfo", self.kind.info_request, [])
            self.failure, self.heard_at = None, time.monotonic()
            live = self._multiplexers.get(Priority.LIVE)
            self._capacity = self.kind.room(self.info) + (len(live.streams) if live else 0)
        except grpc.aio.AioRpcError as error:
            has_tls = self._security.tls is not None
            self.failure = explain_unreachable(error, self.kind, self.address, has_tls)
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and self.heard_at < self.asked_at:
                for multiplexer in self._multiplexers.values():
                    multiplexer.fail(
                        Unavailable(f"{self} went away (silent for {ANSWER_TIMEOUT} s)")
                    )
                if not self.opening:
                    await self._reconnect()  # the old connection may lead nowhere

    async def _reconnect(self) -> None:
        old, security = self._channel, self._security
        with starting_grpc():
            if security.tls:
                name = security.tls.server_name or self.address.rpartition(":")[0].strip("[]")
                options = [*_OPTIONS, ("grpc.ssl_target_name_override", name)]
                credentials = grpc.ssl_channel_credentials(*security.pems())
                self._channel = grpc.aio.secure_channel(self.target, credentials, options)
            else:
                self._channel = grpc.aio.insecure_channel(self.target, _OPTIONS)
        self._stub = self.kind.stub(self._channel)
        if old:
            await old.close()

    async def _keep(self, key: tuple[object, ...]) -> None:
        """Keeps its room known, checks on it when it is quiet, and closes an unused connection.

        A frame cannot be timed, as a model may be slow, and pings miss a server that hangs.
        """
        try:
            while True:
                await asyncio.sleep(_QUIET)
                now = time.monotonic()
                has_others = sum(s.kind is self.kind for s in list(self._shared.values())) > 1
                is_stale = has_others and now - self.asked_at >= _FRESH  # room only guides a choice
                if self.streams and (is_stale or now - self.heard_at >= _QUIET):
                    self.refresh()
                if not self.load and now - max(self.heard_at, self.asked_at) > _LINGER:
                    return
        finally:
            if self._shared.get(key) is self:
                del self._shared[key]
            if self._asking:
                self._asking.cancel()
            if self._channel:
                await _close(self._channel)


async def _close(channel: grpc.aio.Channel) -> None:
    """Closes a channel once gRPC has reported the ends of its cancelled RPCs.

    A report that came after the event loop had closed would be logged as an error by the next loop.
    Reports come in order, so this waits for one that is due at once.
    """
    await asyncio.sleep(0)  # for the tasks that are being cancelled with this one
    await channel.wait_for_state_change(grpc.ChannelConnectivity.SHUTDOWN)
    await channel.close()
