"""How a client proves who it is, and checks whom it talks to."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from antiphon.errors import InvalidInput


@dataclass(frozen=True)
class Tls:
    """PEM files. With no `ca`, the system's authorities are trusted.

    Args:
        cert, key: The client's own, for mutual TLS.
        server_name: What the server's certificate must name, if not the host in its address.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    server_name: str | None = None

    @classmethod
    def from_environment(cls) -> Self | None:
        names = ("CA", "CERT", "KEY", "SERVER_NAME")
        values = [os.environ.get(f"ANTIPHON_TLS_{name}") or None for name in names]
        return cls(*values) if values[0] or os.environ.get("ANTIPHON_TLS") == "1" else None

    def read(self) -> tuple[bytes | None, ...]:
        """The contents of the authorities', the key's and the certificate's files."""
        if bool(self.cert) != bool(self.key):
            raise InvalidInput("mutual TLS needs both a certificate and its key")
        return tuple(map(_read_pem, (self.ca, self.key, self.cert)))


@dataclass(frozen=True)
class Security:
    """What a client connects with. Clients with equal values share their connections."""

    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    _pems: list[bytes | None] = field(default_factory=list, repr=False, compare=False)

    def pems(self) -> list[bytes | None]:
        """As `Tls.read`, for a new connection. While a file is unusable, the last good ones."""
        try:
            self._pems[:] = self.tls.read() if self.tls else ()
        except InvalidInput:
            if not self._pems:
                raise
        return self._pems

    @property
    def metadata(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self.token}")] if self.token else []

    @classmethod
    def of(cls, token: str | None, tls: Tls | bool | None) -> Self:
        """What is not given comes from the environment. Of several tokens, the first is sent."""
        token = (token or os.environ.get("ANTIPHON_TOKEN", "")).split(",")[0].strip()
        if not re.fullmatch("[!-~]*", token):
            raise InvalidInput("a token must be printable ASCII, with no spaces")
        chosen = Tls.from_environment() if tls is None else Tls() if tls is True else tls
        if not chosen:
            return cls(token or None)
        ca, cert, key = (p and Path(p).absolute() for p in (chosen.ca, chosen.cert, chosen.key))
        (security := cls(token or None, Tls(ca, cert, key, chosen.server_name))).pems()
        return security


def _read_pem(path: str | os.PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if b"-----BEGIN" not in data:
        raise InvalidInput(f"{path} is not a PEM file")
    return data
