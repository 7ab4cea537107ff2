"""Which browser pages may call, and the token that a request offers."""

import contextlib
import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from antiphon_gateway.errors import Forbidden
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.keyring import bearer

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEY_PROTOCOL = "openai-insecure-api-key."  # and then the key, from OpenAI's browser clients
_KEY_PARAMETERS = ("auth_id", "worker_auth_id")


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int | None


class AccessPolicy:
    def __init__(self, settings: GatewaySettings) -> None:
        self._origins = {_meaning(origin) for origin in settings.origins}
        self._is_local = _is_loopback(settings.host)

    def is_listed(self, origin: str) -> bool:
        return bool({_meaning(origin), "*"} & self._origins)

    def check_origin(self, request: web.Request) -> None:
        """Raises `Forbidden` for a browser page that is neither the gateway's own nor listed.

        Other programs send no origin, and pass.
        """
        if (origin := request.headers.get("Origin")) is None or self.is_listed(origin):
            return
        if isinstance(page := _meaning(origin), _Origin):
            # DNS rebinding: another site can point its name at loopback, to be the same origin.
            # An HTTPS page cannot, as whatever answers must hold a certificate for the name.
            is_rebound = self._is_local and page.scheme != "https" and not _is_loopback(page.host)
            if page == _meaning(f"{page.scheme}://{request.host}") and not is_rebound:
                return
        raise Forbidden("pages from this origin may not call the gateway; see --allow-origin")


def token_of(request: web.Request) -> str | None:
    """The token that a request offers.

    A GET may give it in the query or as a subprotocol, because a browser cannot set a WebSocket's
    headers.
    """
    headers = request.headers
    offered = headers.get("kyutai-api-key") or bearer(headers.get("Authorization"))
    if offered is not None or request.method != "GET":
        return offered
    for protocol in map(str.strip, headers.get("Sec-WebSocket-Protocol", "").split(",")):
        if protocol.startswith(_KEY_PROTOCOL):
            return protocol.removeprefix(_KEY_PROTOCOL)
    return next(filter(None, map(request.query.get, _KEY_PARAMETERS)), None)


def parameters_of(request: web.Request) -> dict[str, str]:
    """The query, without any token."""
    return {name: value for name, value in request.query.items() if name not in _KEY_PARAMETERS}


def _meaning(origin: str) -> _Origin | str:
    """An origin in a form that is equal however it was spelt. What is no URL stays as text."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(origin)
        if parts.scheme and (host := parts.hostname) and "@" not in parts.netloc:
            with contextlib.suppress(ValueError):
                host = str(ipaddress.ip_address(host))
            port = _DEFAULT_PORTS.get(parts.scheme) if parts.port is None else parts.port
            return _Origin(parts.scheme, host.encode("idna").decode(), port)
    return origin.lower()


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"
