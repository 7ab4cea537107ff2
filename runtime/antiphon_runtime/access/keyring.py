"""The keys and tokens that a server takes at present."""

import ipaddress
import logging
import socket
from pathlib import Path

from antiphon.errors import InvalidInput, StartupError
from antiphon.transport.routing import LmInfo, is_named
from antiphon_runtime.access.keys import NO_KEY_NAME, TOKEN_NAME, Key, hash_of, read_keys
from antiphon_runtime.settings import AccessSettings

log = logging.getLogger(__name__)


class Keyring:
    """With neither a token nor a file of keys, it takes every caller."""

    def __init__(self, token: str | None, file: str | None) -> None:
        """Several tokens can be given, joined by commas, so that one can be rotated."""
        hashes = [hash_of(one.strip()) for one in (token or "").split(",") if one.strip()]
        if token is not None and not hashes:
            raise StartupError("the token is empty; leave it unset to take every caller")
        self._tokens = {sha256: Key(TOKEN_NAME, sha256) for sha256 in hashes}
        self._file = None if file is None else Path(file)
        self._anyone = None if hashes or self._file else Key(NO_KEY_NAME)
        self._named = self._read()
        self._problem = ""

    def identify(self, secret: str | None) -> Key | None:
        """Hashes are compared, so the time that it takes tells nothing of any key."""
        return self._find(hash_of(secret) if secret else "")

    def current(self, key: Key) -> Key | None:
        """A key that was taken before, with its present limits. None if it has been revoked."""
        return self._find(key.sha256)

    def reload(self) -> bool:
        """Says whether the keys have changed. A broken file leaves the last good ones."""
        try:
            old, self._named, self._problem = self._named, self._read(), ""
        except InvalidInput as problem:
            if str(problem) != self._problem:
                log.error("%s; the last good keys stay in use", problem)
            self._problem = str(problem)
            return False
        if old != self._named:
            log.info("the keys have changed", extra={"fields": {"keys": len(self._named)}})
        return old != self._named

    def _find(self, sha256: str) -> Key | None:
        return self._anyone or self._named.get(sha256) or self._tokens.get(sha256)

    def _read(self) -> dict[str, Key]:
        return {key.sha256: key for key in read_keys(self._file)} if self._file else {}


def may_use(key: Key, model: LmInfo) -> bool:
    return key.models is None or any(is_named(model, name) for name in key.models)


def bearer(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def check_closed(host: str, access: AccessSettings, server: str = "the server") -> None:
    """Refuses to listen beyond this machine while anybody could call."""
    if access.token or access.keys or access.tls_client_ca or access.no_auth:
        return
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", 0)
    except (OSError, UnicodeError):  # which listening will report
        return
    if not all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found):
        raise StartupError(
            f"on {host or 'every address'}, {server} would be open to anyone who can reach it. "
            "Give --keys FILE or --token, or --no-auth if that is what you want"
        )
