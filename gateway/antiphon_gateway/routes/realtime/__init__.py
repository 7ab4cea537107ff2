"""`/v1/realtime`: OpenAI's Realtime protocol, for transcription and for conversation."""

from aiohttp import web

from antiphon import Error
from antiphon_gateway.backend import Backend
from antiphon_gateway.routes.realtime.events import Outbox
from antiphon_gateway.routes.realtime.session import RealtimeSession
from antiphon_gateway.sockets import Socket

_LARGEST_EVENT = 21 << 20  # bytes, for the base64 of the 15 MiB of audio that the protocol allows


async def realtime(request: web.Request, backend: Backend) -> web.StreamResponse:
    outbox = Outbox(socket := Socket(["realtime"], _LARGEST_EVENT))

    async def serve() -> None:
        session = await RealtimeSession.create(backend, outbox)
        await session.run(socket.messages())

    async def report(error: Error) -> None:
        outbox.error(error)
        await outbox.flush()

    return await socket.run(request, serve, report)
