"""Serves the gateway's routes in this process."""

import asyncio
import contextlib
import logging
import math
import socket
from collections.abc import Callable

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from antiphon_gateway.app import Gateway
from antiphon_gateway.errors import Restarting
from antiphon_gateway.intake import INTAKE, Intake
from antiphon_gateway.settings import GatewaySettings
from antiphon_gateway.uploads import UPLOADS, Uploads
from antiphon_runtime.serving.signals import keep_reloading

_LONGEST_URL = 1 << 16  # bytes; PersonaPlex's clients put their prompt in it
# Seconds from an answer to the whole of the next header. Load balancers reuse a connection for 60.
_KEEP_ALIVE = 75
_CLOSING = 2.5  # seconds for the callers that are left to be told why their calls end


class Site:
    """The HTTP server around the application, with its timeouts and its drain."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._gateway = gateway = Gateway(settings)
        self.registry = gateway.registry
        self.is_ready = False
        self._settings = settings
        self._stopping = asyncio.Event()
        self._give_up_at = math.inf
        self._silent_since: dict[object, float] = {}  # by connection; infinite after a header

        @web.middleware
        async def note_header(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._silent_since[request.protocol] = math.inf
            return await handler(request)

        gateway.app.middlewares.insert(0, note_header)
        gateway.app[UPLOADS], gateway.app[INTAKE] = Uploads(settings), Intake()

    async def run(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Serves until it has been stopped, and has drained."""
        settings, loop = self._settings, asyncio.get_running_loop()
        tls = self._gateway.certificates.listening_context()
        runner = web.AppRunner(
            self._gateway.app,
            handler_cancellation=True,  # which frees the slots and files of a caller who has gone
            access_log=None,
            logger=_http_logger(),
            shutdown_timeout=0.5,
            keepalive_timeout=max(_KEEP_ALIVE, settings.request_timeout),
            max_line_size=_LONGEST_URL,
            auto_decompress=False,
        )
        async with contextlib.AsyncExitStack() as stack:
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            site = web.SockSite(runner, listener, ssl_context=tls, backlog=1024)
            await site.start()
            stack.callback(asyncio.create_task(self._close_silent_connections(runner)).cancel)
            stack.callback(asyncio.create_task(keep_reloading(self._gateway.reload)).cancel)
            self.is_ready = not self._stopping.is_set()
            on_ready()
            await self._stopping.wait()
            await site.stop()
            await self._until_idle(lambda: self._give_up_at)
            for ended in list(self._gateway.open_requests.values()):
                ended.cut_short(Restarting("the gateway has stopped"))
            closed_by = loop.time() + _CLOSING
            await self._until_idle(lambda: closed_by)

    async def _until_idle(self, deadline: Callable[[], float]) -> None:
        while self._gateway.open_requests and asyncio.get_running_loop().time() < deadline():
            await asyncio.sleep(0.05)

    def stop(self, grace: float) -> None:
        """Takes no more connections, and gives open requests that many seconds."""
        self._give_up_at = min(self._give_up_at, asyncio.get_running_loop().time() + grace)
        self.is_ready = False
        self._stopping.set()

    async def _close_silent_connections(self, runner: web.AppRunner) -> None:
        """Closes each connection whose first header has not come in time."""
        timeout, loop = self._settings.request_timeout, asyncio.get_running_loop()
        while runner.server:
            now, connections = loop.time(), runner.server.connections
            self._silent_since = {c: self._silent_since.get(c, now) for c in connections}
            for connection in connections:
                if now - self._silent_since[connection] >= timeout:
                    connection.force_close()
            await asyncio.sleep(timeout / 10)


def _http_logger() -> logging.Logger:
    """A logger for aiohttp that drops parse errors, which quote the request and any token in it."""
    logger = logging.getLogger(f"{__name__}.http")
    logger.addFilter(
        lambda record: not isinstance((record.exc_info or [0, 0])[1], HttpProcessingError)
    )
    return logger
