"""Bounds what callers' messages and idle sockets take of a worker's memory."""

import time
from collections.abc import Callable, Hashable
from typing import Any

from aiohttp import web

from antiphon import Busy, Error
from antiphon_gateway.errors import TooLarge

LARGEST_TEXT = 10**6  # bytes of JSON or of a form's fields; 50,000 escaped characters fit
MOST_IDLE_SOCKETS = 256
_LARGE_MESSAGES = 64 << 20  # bytes in all. Decoding one takes about three times its size.
_SMALL = 1 << 17  # bytes that any request may hold, so that a flood keeps no live caller out
_READ_AHEAD = 1 << 20  # bytes of whole messages that may be waiting behind the one that is coming
_LONG_IDLE = 60  # seconds, after which a socket gives its place to a new one


class Intake:
    """One worker's large messages, and its sockets that have no call."""

    def __init__(self) -> None:
        self._held: dict[Hashable, int] = {}
        self._idle: dict[Callable[[Error], None], float] = {}  # since when, by how to end each

    def hold(self, holder: Hashable, size: int) -> None:
        """Says how many bytes a request holds from now on. Raises `Busy` if there is no room."""
        self._held.pop(holder, None)
        if size > _SMALL:
            if sum(self._held.values()) + size > _LARGE_MESSAGES:
                raise Busy("too many large messages are on their way; try again later")
            self._held[holder] = size

    def make_room_for_a_socket(self) -> None:
        if len(self._idle) >= MOST_IDLE_SOCKETS:
            error, (end, since) = Busy("too many sockets are idle"), next(iter(self._idle.items()))
            if time.monotonic() < since + _LONG_IDLE:
                raise error
            del self._idle[end]
            end(error)

    def note_idle(self, end: Callable[[Error], None], is_idle: bool) -> None:
        self._idle.pop(end, None)
        if is_idle:
            self._idle[end] = time.monotonic()


INTAKE = web.AppKey("intake", Intake)


class Meter:
    """Stands between a socket's transport and aiohttp, which would buffer any message unseen.

    After a refusal it drops what comes, so that the sender can finish and read the reason.
    """

    def __init__(self, request: web.Request, largest: int, end: Callable[[Error], None]) -> None:
        self._protocol, self._intake = request.protocol, request.app[INTAKE]
        self._largest, self._end = largest, end
        self._coming = self._in_use = 0  # bytes
        self._has_refused = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def data_received(self, data: bytes) -> None:
        if not self._has_refused:
            self._coming += len(data)
            try:
                self._check(self._coming - _READ_AHEAD)
            except Error as refusal:
                self._has_refused = True
                self._end(refusal)
            else:
                self._protocol.data_received(data)

    def note_message(self, size: int) -> None:
        """Counts a message that has come whole, until the next call."""
        self._coming, self._in_use = 0 if size else self._coming, size
        self._check(size)

    def release(self) -> None:
        self._has_refused = True
        self._intake.hold(self, 0)

    def _check(self, size: int) -> None:
        if size > self._largest:
            raise TooLarge(f"a message is too large: it may have {self._largest / 2**20:g} MiB")
        self._intake.hold(self, self._coming + self._in_use)
