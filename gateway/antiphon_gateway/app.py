"""The gateway's routes, and the checks and the log around each."""

import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeAlias

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter, Gauge

from antiphon import Error
from antiphon.calls.tenant import current_tenant
from antiphon.tracing import start_span
from antiphon.wire.metadata import CALL_ID, is_call_id, new_call_id
from antiphon_gateway.access import AccessPolicy, parameters_of, token_of
from antiphon_gateway.accounts import Account, Accounts
from antiphon_gateway.agents.assistant import load_assistant
from antiphon_gateway.backend import Backend
from antiphon_gateway.errors import http_status, without_internals
from antiphon_gateway.intake import LARGEST_TEXT
from antiphon_gateway.outcomes import Outcome, outcome, recording_failure
from antiphon_gateway.recording import prepare_folder
from antiphon_gateway.routes import (
    asr,
    chat,
    live,
    models,
    openai,
    page,
    pocket,
    realtime,
    twilio,
    unmute,
)
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.certificates import Certificates
from antiphon_runtime.serving.logs import current_call
from antiphon_runtime.serving.registry import new_registry

Route: TypeAlias = Callable[[web.Request, Backend], Awaitable[web.StreamResponse]]

_ROUTES: list[tuple[str, str, Route]] = [
    ("GET", "/api/chat", chat.chat),
    ("GET", "/api/asr-streaming", asr.asr_socket),
    ("POST", "/api/asr-streaming", asr.asr_file),
    ("POST", "/v1/audio/transcriptions", openai.transcriptions),
    ("POST", "/v1/audio/speech", openai.speech),
    ("GET", "/v1/realtime", realtime.realtime),
    ("GET", "/v1/live/sessions", live.live),
    ("GET", "/v1/models", models.models),
    ("GET", "/v1/models/{name:.+}", models.model),
    ("GET", "/v1/audio/models", models.speech_models),
    ("GET", "/v1/audio/voices", models.voices),
    ("POST", "/tts", pocket.tts),
    ("GET", "/api/tts_streaming", unmute.tts_socket),
    ("GET", "/twilio", twilio.media_stream),
    ("GET", "/api/model", page.model),
    ("GET", "/api/live", page.live),
    ("POST", "/api/recording", page.transcribe),
]
# These only describe the models, or count their call themselves.
_NO_CALLS_YET = {
    *(models.models, models.model, models.speech_models, models.voices, page.model),
    *(page.live, twilio.media_stream),
}
_STATIC = Path(__file__).parent / "static"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

log = logging.getLogger(__name__)


class Gateway:
    """The aiohttp application, with its metrics and its count of open requests."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings, self._access = settings, AccessPolicy(settings)
        self._services = settings.connect()
        self._assistant = load_assistant(settings)
        if settings.record:
            prepare_folder(settings.record)
        self.open_requests: dict[Account, Outcome] = {}
        self.registry = registry = new_registry()
        self._accounts = Accounts(settings, registry)
        self.certificates = Certificates(settings.access, registry)
        self._ended = Counter(
            "antiphon_gateway_requests", "Those that ended.", ["route", "status"], registry=registry
        )
        in_progress = Gauge("antiphon_gateway_open_requests", "Those under way.", registry=registry)
        in_progress.set_function(lambda: len(self.open_requests))

        self.app = web.Application(
            client_max_size=LARGEST_TEXT, middlewares=[openai.routing_errors]
        )
        self.app.on_response_prepare.append(self._add_headers)
        self.app.on_cleanup.append(self._close)
        for method, path, route in _ROUTES:
            self.app.router.add_route(method, path, self._guarded(path, route))
            self._ended.labels(path, 500)  # at 0, so that an alert on its rise sees the first
        for path in {path for _, path, _ in _ROUTES}:
            self.app.router.add_route("OPTIONS", path, _preflight)
        self.app.add_routes(
            [
                web.get("/", _index),
                web.get("/health", _health),
                web.get("/api/build_info", unmute.build_info),
                web.static("/static", _STATIC),
            ]
        )

    def reload(self) -> None:
        """Reads the keys and the certificates again, and ends the requests that no key admits."""
        self.certificates.reload()
        if self._accounts.keyring.reload():
            for account, ended in list(self.open_requests.items()):
                if objection := account.find_objection():
                    ended.cut_short(objection)

    def _guarded(self, path: str, route: Route) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            start, account = time.monotonic(), Account(self._accounts)
            outcome.set(ended := Outcome())
            current_call.set(call_id := _call_id_of(request))
            current_tenant.set(account)
            query, model = parameters_of(request), request.query.get("model") or None
            backend = Backend(
                self._settings, self._services, call_id, account, query, model, self._assistant
            )
            self.open_requests[account] = ended
            span = start_span(
                f"{request.method} {path}", "SERVER", request.headers, call_id=call_id
            )
            try:
                with span.as_parent():
                    response = await self._answer(request, path, route, backend)
                ended.answer(response.status)
                return response
            finally:
                del self.open_requests[account]
                self._ended.labels(path, ended.status).inc()
                usage = account.end(ended.status)
                span.end(
                    str(ended.status) * (ended.status >= 500), status=ended.status, key=account.name
                )
                _log_end(path, ended, usage | {"seconds": round(time.monotonic() - start, 3)})

        return handle

    async def _answer(
        self, request: web.Request, path: str, route: Route, backend: Backend
    ) -> web.StreamResponse:
        try:
            with recording_failure():
                self._access.check_origin(request)
                if path != "/twilio":  # whose token comes in a message
                    backend.account.sign_in(token_of(request))
                if route not in _NO_CALLS_YET:
                    backend.account.begin_call()
                async with outcome.get().until_cut():
                    return await route(request, backend)
        except Error as error:
            if outcome.get().was_cut and request.writer.output_size and request.transport:
                request.transport.abort()  # so that a part is not taken for the whole
            return (openai.error_response if path.startswith("/v1/") else _error_response)(error)

    async def _close(self, _: web.Application) -> None:
        if self._assistant and self._assistant.chat:
            await self._assistant.chat.close()

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_SECURITY_HEADERS | {"Vary": "Origin"})
        if isinstance(response, web.FileResponse):  # or an upgrade would mix old and new modules
            response.headers["Cache-Control"] = "no-cache"
        if call_id := current_call.get(None):
            response.headers[CALL_ID] = call_id
            for warning in outcome.get().warnings:
                text = without_internals(warning).encode("unicode_escape").decode()
                response.headers.add("Antiphon-Warning", text)
        if (origin := request.headers.get("Origin")) and self._access.is_listed(origin):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Allow-Headers"] = "Authorization, *"


def _log_end(path: str, ended: Outcome, totals: dict[str, object]) -> None:
    fields = {"route": path, "status": ended.status}  # no query, which can hold a token or a prompt
    if ended.error:
        log.info("request refused or cut short: %s", ended.error, extra={"fields": fields})
    for warning in ended.warnings:
        log.info("the upload has a fault: %s", warning, extra={"fields": fields})
    is_poll = path == "/api/model" and ended.status == 200  # an open page's, every 5 s
    log.log(
        logging.DEBUG if is_poll else logging.INFO,
        "request ended",
        extra={"fields": fields | totals},
    )


def _call_id_of(request: web.Request) -> str:
    """The caller's own id for the call, or its proxy's, or else a new one."""
    offered = (
        request.headers.get(CALL_ID),
        request.query.get("call_id"),
        request.headers.get("X-Request-Id"),
    )
    return next(filter(is_call_id, offered), None) or new_call_id()


def _error_response(error: Error) -> web.Response:
    return web.json_response({"detail": str(error)}, status=http_status(error))


async def _index(_: web.Request) -> web.StreamResponse:
    return web.FileResponse(_STATIC / "index.html")


async def _health(_: web.Request) -> web.StreamResponse:
    return web.json_response({"status": "healthy"})


async def _preflight(_: web.Request) -> web.StreamResponse:
    return web.Response(status=204)
