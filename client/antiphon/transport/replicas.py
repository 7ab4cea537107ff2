"""Finds a service's replicas, and chooses among them."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from antiphon.errors import Busy, Denied, Error, Mismatch, Reason, Unavailable
from antiphon.security import Security
from antiphon.transport.addresses import parse_addresses, resolve
from antiphon.transport.discovery import Discovery
from antiphon.transport.forks import check_not_forked
from antiphon.transport.servers import Server
from antiphon.transport.services import ServiceKind

Result = TypeVar("Result")

DEFAULT_RESUME_TIMEOUT = 15.0  # seconds that a call looks for another replica

_RETRY = 0.25  # seconds
_chance = random.SystemRandom()  # processes that share a seed must still choose apart


class Connector(Protocol):
    """Finds a server for each of a call's streams."""

    @property
    def resume_timeout(self) -> float: ...

    async def connect(
        self, use: Callable[[Server], Awaitable[Result]], leaving: Server | None = None
    ) -> Result:
        """Calls `use` on one replica after another, while they are full, gone or mismatched."""


class Replicas:
    """The servers at a service's addresses, among which calls are spread."""

    def __init__(
        self,
        kind: ServiceKind,
        given: str | None,
        security: Security,
        resume_timeout: float = DEFAULT_RESUME_TIMEOUT,
    ) -> None:
        self.resume_timeout = resume_timeout
        self.addresses = parse_addresses(kind, given)
        self._kind = kind
        self._security = security

    async def discover(self, afresh: bool = False) -> Discovery:
        """Starts asking the replicas to describe themselves; if `afresh`, the known ones too."""
        check_not_forked()
        servers, unresolved = [], dict[str, Error]()
        for address in dict.fromkeys(self.addresses):
            try:
                targets = await resolve(self._kind, address)
            except Unavailable as failure:
                unresolved[address] = failure
            else:
                servers += [Server.shared(self._kind, address, t, self._security) for t in targets]
        for server in servers:
            server.users.add(self)
        return Discovery(servers, unresolved, afresh)

    async def describe(self) -> list[Any]:
        return [server.info for server in await self.reach()]

    async def reach(self) -> list[Server]:
        """The replicas that give a new answer to GetInfo, in the addresses' order."""
        found = await self.discover(afresh=True)
        await found.settle(lambda: found.answered)
        if not found.answered:
            raise summarise(found.failures)
        return sorted(found.answered, key=lambda s: (self.addresses.index(s.address), s.load))

    async def connect(
        self, use: Callable[[Server], Awaitable[Result]], leaving: Server | None = None
    ) -> Result:
        """Tries the replica with the most room first, and the one being left last."""
        found, failures = await self.discover(), dict[Server, Error]()

        def untried() -> list[Server]:
            return [server for server in found.answered if server not in failures]

        while True:
            await found.settle(untried)
            if not untried():
                raise summarise([*failures.values(), *found.failures])
            server = min(untried(), key=lambda s: (s is leaving, -s.room, _chance.random()))
            server.opening += 1
            try:
                return await use(server)
            except (Busy, Mismatch, Unavailable) as failure:
                failures[server] = failure
                if isinstance(failure, Busy):
                    server.note_full()
            finally:
                server.opening -= 1

    async def close(self) -> None:
        await Server.release(self)


def summarise(failures: Sequence[Error]) -> Error:
    """One error for all the replicas', of the kind that says best what to do."""
    for kind in (Busy, Denied):
        if found := [failure for failure in failures if isinstance(failure, kind)]:
            return kind(_join(found))
    if all(isinstance(failure, Mismatch) for failure in failures):
        return Mismatch(_join(failures))
    is_absent = all(failure.reason is Reason.NO_SERVER for failure in failures)
    return Unavailable(_join(failures), reason=Reason.NO_SERVER if is_absent else None)


def _join(failures: Sequence[Error]) -> str:
    return "; ".join(dict.fromkeys(map(str, failures)))


async def with_retries(attempt: Callable[[], Awaitable[Result]], seconds: float) -> Result:
    """Tries once, for as long as that takes, and after a failure for this much longer."""
    try:
        return await attempt()
    except (Busy, Unavailable) as failure:
        return await retry_until(attempt, time.monotonic() + seconds, failure)


async def retry_until(
    attempt: Callable[[], Awaitable[Result]], until: float, cause: Exception
) -> Result:
    """Tries again and again while no replica has room, until a time on the monotonic clock."""
    last = cause
    with contextlib.suppress(TimeoutError):
        while (left := until - time.monotonic()) > 0:
            try:
                async with asyncio.timeout(left):
                    return await attempt()
            except (Busy, Unavailable) as failure:
                last = failure
            await asyncio.sleep(_chance.uniform(0.5, 1.5) * _RETRY)
    raise Unavailable(
        f"{cause}, and no replica took the call over ({last})" if last is not cause else str(cause)
    )
