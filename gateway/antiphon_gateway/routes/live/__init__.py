"""`/v1/live/sessions`: OpenAI's Live protocol, with each of the caller's turns delegated."""

from aiohttp import web

from antiphon_gateway.backend import Backend
from antiphon_gateway.routes.live.session import LiveSession
from antiphon_gateway.sockets import Socket


async def live(request: web.Request, backend: Backend) -> web.StreamResponse:
    session = LiveSession(socket := Socket(), backend)
    return await socket.run(request, session.run, session.report)
