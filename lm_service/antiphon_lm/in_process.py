"""Lets the client library call this process's own servicer, with no port or certificate."""

import asyncio
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from antiphon.errors import Unavailable
from antiphon.security import Security
from antiphon.transport.replicas import Result
from antiphon.transport.servers import Server
from antiphon.transport.services import LM
from antiphon.wire.metadata import Metadata
from antiphon.wire.stream import Link, Sink
from antiphon_runtime.serving.service import Service


class ThisProcess(Server):
    """The LM's only replica, and so also the `Connector` that chooses it."""

    resume_timeout = 0.0

    def __init__(self, service: Service) -> None:
        super().__init__(LM, "this process", "this process", Security())
        self.info = service.describe()
        self._service = service

    async def connect(
        self, use: Callable[[Server], Awaitable[Result]], leaving: Server | None = None
    ) -> Result:
        if leaving:
            raise Unavailable("a Converse stream cannot move")
        return await use(self)

    def open(self, rpc: str, metadata: Metadata, request: Message, sink: Sink) -> Link:
        (writable := asyncio.Event()).set()  # the pipeline bounds the answers
        stream = self._service.open_stream(rpc, dict(metadata), sink, writable, key=None)
        stream.put(request)
        return stream
