"""What the WebSocket protocols share."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, cast

from aiohttp import WSCloseCode, WSMsgType, web

from antiphon import Busy, Error, InvalidInput
from antiphon.tasks import until_first_ends
from antiphon_gateway.errors import HungUp, Restarting, TooLarge, http_status
from antiphon_gateway.intake import INTAKE, Meter
from antiphon_gateway.outcomes import outcome, recording_failure

PING_EVERY = 10.0  # seconds
_MAX_UNANSWERED_PINGS = 5
_LARGEST_MESSAGE = 4 << 20  # bytes; moshi-server's clients send 120 kB for a second of audio
_MOST_VALUES = 60_000  # each may take 20 times the memory of its text
_LONGEST_REASON = 123  # bytes, in a close frame

_Serve: TypeAlias = Callable[[], Awaitable[None]]
_Report: TypeAlias = Callable[[Error], Awaitable[None]]


class Socket(web.WebSocketResponse):
    """A WebSocket that runs one call, and closes with a code that says how the call ended."""

    def __init__(self, protocols: Iterable[str] = (), max_message: int = _LARGEST_MESSAGE) -> None:
        super().__init__(
            max_msg_size=0, protocols=protocols, compress=False, autoping=False, timeout=2
        )
        self._max_message = max_message  # the meter enforces it, as aiohttp would give no reason
        self._refusals = asyncio.Queue[Error]()
        self._is_listening = False
        self._unanswered_pings = 0

    async def messages(self) -> AsyncIterator[bytes | str]:
        """Yields the caller's messages, and raises `HungUp` when the socket closes.

        Just ending would look like the end of the audio, after which a call runs on to finish its
        reply.
        """
        while True:
            self._is_listening = True
            try:
                message = await self.receive()
            finally:
                self._is_listening, self._unanswered_pings = False, 0
            if message.type in (WSMsgType.BINARY, WSMsgType.TEXT):
                self._meter.note_message(len(message.data))
                yield message.data
                self._meter.note_message(0)
            elif message.type == WSMsgType.PING:
                await self.pong(message.data)
            elif message.type != WSMsgType.PONG:
                raise HungUp

    async def run(
        self, request: web.Request, serve: _Serve, report: _Report | None = None
    ) -> web.WebSocketResponse:
        """Accepts the socket, runs `serve`, and closes. `report` sends any error to the caller."""
        intake, end = request.app[INTAKE], self._refusals.put_nowait
        intake.make_room_for_a_socket()
        outcome.get().cut = end
        outcome.get().note_idle = note_idle = partial(intake.note_idle, end)
        self._meter = meter = Meter(request, self._max_message, end)
        note_idle(True)
        try:
            await self.prepare(request)
            if request.transport:
                request.transport.set_protocol(cast(asyncio.Protocol, meter))
            code, reason = await self._serve(serve, report)
            await self.close(code=code, message=reason)
        finally:
            note_idle(False)
            meter.release()
        return self

    async def _serve(self, serve: _Serve, report: _Report | None) -> tuple[WSCloseCode, bytes]:
        code, reason = WSCloseCode.OK, b""
        with contextlib.suppress(HungUp, ConnectionError):
            try:
                with recording_failure():
                    await until_first_ends(serve(), self._ping_until_dead(), self._until_refused())
            except Error as error:
                code = _close_code(error)
                reason = str(error).encode("ascii", "replace")[:_LONGEST_REASON]
                if report:
                    await report(error)
        return code, reason

    async def _until_refused(self) -> None:
        raise await self._refusals.get()

    async def _ping_until_dead(self) -> None:
        """Keeps proxies from dropping a quiet socket, and returns once its caller is gone.

        Unlike aiohttp's heartbeat, it counts a ping only while the socket is being read, since the
        answer may be queued behind audio that was sent faster than the model takes it.
        """
        while self._unanswered_pings <= _MAX_UNANSWERED_PINGS:
            await asyncio.sleep(PING_EVERY)
            self._unanswered_pings += self._is_listening
            await self.ping()


def json_object(message: bytes | str, what: str = "each message") -> dict[str, Any]:
    if (message.count(",") if isinstance(message, str) else message.count(b",")) > _MOST_VALUES:
        raise InvalidInput("the JSON has too many values")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(message), dict):
            return values
    raise InvalidInput(f"{what} must be a JSON object")


def _close_code(error: Error) -> WSCloseCode:
    if isinstance(error, TooLarge):
        return WSCloseCode.MESSAGE_TOO_BIG
    if isinstance(error, Restarting):
        return WSCloseCode.SERVICE_RESTART
    if isinstance(error, Busy):
        return WSCloseCode.TRY_AGAIN_LATER
    return WSCloseCode.POLICY_VIOLATION if http_status(error) < 500 else WSCloseCode.INTERNAL_ERROR
