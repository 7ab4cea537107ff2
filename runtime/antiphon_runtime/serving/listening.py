"""Ports, TLS files and access tokens, for both the services and the gateway."""

import hmac
import socket
import ssl

from antiphon.errors import StartupError
from antiphon.transport.addresses import join_address


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise cannot_listen(host, port, error) from error


def cannot_listen(host: str, port: int, error: Exception) -> StartupError:
    cause = str(getattr(error, "strerror", None) or error).split(" (while")[0]
    return StartupError(
        f"cannot listen on {join_address(host, port)}: {cause}. Choose another port or host, or "
        "stop whatever is using this one"
    )


def server_context(cert: str, key: str | None, client_ca: str | None = None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_ca)
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        names = ", ".join(filter(None, (cert, key, client_ca)))
        raise StartupError(
            f"cannot use {names} for TLS ({error.strerror}); give PEM files that belong together"
        ) from error
    return context


class Tokens:
    """The access tokens that a server accepts. With none, it accepts every caller.

    Several can be given, joined by commas, so that a token can be rotated.
    """

    def __init__(self, tokens: str | None) -> None:
        self._tokens = [
            token.strip().encode() for token in (tokens or "").split(",") if token.strip()
        ]
        if tokens is not None and not self._tokens:
            raise StartupError("the token is empty; leave it unset to take every caller")

    def accept(self, offered: str | None) -> bool:
        given = (offered or "").encode(errors="replace")
        return not self._tokens or any(hmac.compare_digest(given, one) for one in self._tokens)


def bearer(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
