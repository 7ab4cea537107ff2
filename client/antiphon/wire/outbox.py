"""Gathers many streams' parts into the messages of one `Multiplex` RPC, on either side of it."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias

from antiphon.v1.multiplex_pb2 import ClientPart, ServerPart

MAX_MESSAGE_BYTES = 64 * 1024  # that a server takes; an audio frame is 7,680
_ENVELOPE = 16  # bytes around a part, at most
MAX_PART_BYTES = MAX_MESSAGE_BYTES - _ENVELOPE

Part: TypeAlias = bytes | ClientPart | ServerPart  # bytes are a frame


class PartOutbox:
    """The parts that wait to be sent. Streams take turns, so one's backlog delays no other."""

    def __init__(self, new_message: Callable[[], Any]) -> None:
        self.size = 0  # bytes
        self._new_message = new_message
        self._queues: dict[int, list[tuple[Part, int]]] = {}  # by stream, in turn; with sizes
        self._waiter: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        """How many streams have something to send."""
        return len(self._queues)

    def put(self, stream: int, part: Part) -> None:
        size = _ENVELOPE + (len(part) if isinstance(part, bytes) else part.ByteSize())
        self.size += size
        self._queues.setdefault(stream, []).append((part, size))
        if waiter := self._waiter:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)

    def discard(self, stream: int) -> None:
        """Forgets what a stream has not yet sent."""
        self.size -= sum(size for _, size in self._queues.pop(stream, ()))

    async def wait(self) -> None:
        """Returns once there is something to send."""
        while not self._queues:
            self._waiter = asyncio.Future()
            await self._waiter

    def take(self) -> Any:
        """The next message."""
        message, queues = self._new_message(), self._queues
        parts, least = message.parts, self.size - MAX_MESSAGE_BYTES
        while queues:
            for stream in list(queues):
                queue = queues[stream]
                part, size = queue[0]
                if self.size - size < least and parts:
                    return message
                self.size -= size
                if isinstance(part, bytes):
                    parts.add(stream=stream, frame=part)
                else:
                    parts.append(part)
                del queue[0], queues[stream]
                if queue:
                    queues[stream] = queue
        return message
