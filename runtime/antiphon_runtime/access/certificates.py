"""A server's TLS files, which are read again whenever they change."""

import logging
import math
import ssl
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge

from antiphon.errors import StartupError
from antiphon_runtime.settings import AccessSettings

log = logging.getLogger(__name__)


class Pems(NamedTuple):
    cert: bytes | None
    key: bytes | None
    client_ca: bytes | None  # that callers' certificates must come from
    ca: bytes | None  # that the services which it calls must have theirs from


class Certificates:
    """Keeps the last set of files that belonged together, as they are seldom replaced at once."""

    def __init__(self, access: AccessSettings, registry: CollectorRegistry) -> None:
        self._paths = (access.tls_cert, access.tls_key, access.tls_client_ca, access.tls_ca)
        self._expiry = Gauge(
            "antiphon_certificate_expiry_timestamp_seconds",
            "When the server's own certificate, and the authorities that it trusts, expire.",
            ["certificate"],
            registry=registry,
        )
        self._problem = ""
        self._load(self._read())

    def reload(self) -> None:
        try:
            if (pems := self._read()) != self.pems:
                self._load(pems)
                log.info("the certificates have changed")
            self._problem = ""
        except StartupError as problem:
            if str(problem) != self._problem:
                log.error("%s; the last good ones stay in use", problem)
            self._problem = str(problem)

    def listening_context(self) -> ssl.SSLContext | None:
        """For a listener, each of whose handshakes then uses the latest certificate."""

        def use_latest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self._context or connection.context

        if self._context:
            self._context.sni_callback = use_latest
        return self._context

    def _read(self) -> Pems:
        try:
            return Pems(*(Path(path).read_bytes() if path else None for path in self._paths))
        except OSError as error:
            raise self._unusable(error.strerror) from error

    def _load(self, pems: Pems) -> None:
        (cert, key, client_ca, _), context = self._paths, None
        try:
            if cert:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_ca)
                context.load_cert_chain(cert, key, password="")
            own = min(_expiries(pems.cert))  # of a chain, all must be valid; of authorities, one
            trusted = min(max(_expiries(pem)) for pem in (pems.client_ca, pems.ca))
        except (OSError, ValueError) as error:
            raise self._unusable(getattr(error, "strerror", "not a certificate")) from error
        if self._read() != pems:
            raise self._unusable("they are being replaced")
        self.pems, self._context = pems, context
        self._expiry.labels("own").set(own)
        self._expiry.labels("authority").set(trusted)

    def _unusable(self, cause: object) -> StartupError:
        names = ", ".join(dict.fromkeys(str(path) for path in self._paths if path))
        return StartupError(
            f"cannot use {names} for TLS ({cause}); give PEM files that belong together"
        )


def _expiries(pem: bytes | None) -> list[float]:
    """Of each certificate in a file, in seconds since 1970. With no file, nothing ever expires."""
    if pem is None:
        return [math.inf]
    from cryptography import x509  # slow to import

    return [one.not_valid_after_utc.timestamp() for one in x509.load_pem_x509_certificates(pem)]
