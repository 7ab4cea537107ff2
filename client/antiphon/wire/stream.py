"""The interface of a stream, which is the same in both directions and for clients and servers."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from antiphon.wire.mailbox import Mailbox


class Sink(Protocol):
    """Takes one direction of a stream, in order. None of its methods waits."""

    def put_frame(self, frame: Any) -> None:
        """Takes a frame, without the request or the response that would hold it."""

    def put(self, message: Any) -> None:
        """Takes any other request or response."""

    def end(self, failure: Exception | None = None) -> None:
        """Says that nothing more will come, and why if that is a failure."""


class Link(Sink, Protocol):
    """A client's way to the server of one stream."""

    def cancel(self) -> asyncio.Future[None]:
        """Abandons the stream. The result is done once the server has freed its slot."""


class Inbox:
    """A `Sink` that passes frames to a function, and queues the rest for one task to read.

    Waking a task for each frame would cost more than all of the frame's other handling.
    """

    __slots__ = ("_has_ended", "_held", "_messages", "_on_frame")

    def __init__(self) -> None:
        self._messages = Mailbox()
        self._held: list[Any] = []
        self._on_frame: Callable[[Any], None] = self._held.append
        self._has_ended = False

    def put_frame(self, frame: Any) -> None:
        if not self._has_ended:
            self._pass_on(frame)

    def put(self, message: Any) -> None:
        if not self._has_ended:
            self._messages.put(message)

    def end(self, failure: Exception | None = None) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._messages.put(failure)

    async def read(self) -> Any:
        """The next message that is no frame, or None at the end. A failure is raised."""
        return await self._messages.get()

    def follow(self, on_frame: Callable[[Any], None]) -> None:
        """Passes the frames to a function from now on, starting with any that were held."""
        self._on_frame, held, self._held = on_frame, self._held, []
        for frame in held:
            self._pass_on(frame)

    def hold(self) -> None:
        """Keeps the frames until the next `follow`."""
        self._on_frame = self._held.append

    def _pass_on(self, frame: Any) -> None:
        try:
            self._on_frame(frame)
        except Exception as failure:  # which must not reach the other streams in its message
            self._messages.put_first(failure)
            self._has_ended, self._on_frame = True, lambda _: None
