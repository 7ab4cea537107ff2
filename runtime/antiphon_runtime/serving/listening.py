"""Opens a port, for both the services and the gateway."""

import socket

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
