"""Finds out which of a service's replicas are there, without waiting long for one that is not."""

import asyncio
import time
from collections.abc import Callable, Iterable

from antiphon.errors import Error, Unavailable
from antiphon.transport.servers import Server

# Seconds for which a replica's answer is waited for, once another replica would do.
_WAIT_FOR_NEW, _WAIT_FOR_FAMILIAR = 1.0, 0.25
_RETRY_AFTER = 1.0  # seconds, for a replica that has failed, unless no other will do


class Discovery:
    """The replicas that have described themselves so far, and the questions that are still open."""

    def __init__(
        self, servers: Iterable[Server], unresolved: dict[str, Error], afresh: bool
    ) -> None:
        self.answered: list[Server] = []
        self._failures = {address: [error] for address, error in unresolved.items()}
        self._pending: dict[asyncio.Task[None], Server] = {}
        self._put_off: list[Server] = []
        for server in servers:
            if server.is_known and not afresh:
                self.answered.append(server)
            elif server.failure and time.monotonic() - server.asked_at < _RETRY_AFTER:
                self._put_off.append(server)
            else:
                self._pending[server.refresh()] = server

    @property
    def failures(self) -> list[Error]:
        """Those of the addresses at which nothing has answered, as a name may have dead ones."""
        reached = {server.address for server in self.answered}
        return [e for at, errors in self._failures.items() if at not in reached for e in errors]

    async def settle(self, is_enough: Callable[[], object]) -> None:
        """Waits until `is_enough`, and then a little for the others; or until all have replied."""
        while True:
            timeout = None
            if is_enough():
                timeout = max(map(_time_left_for, self._pending.values()), default=0)
                if timeout <= 0:
                    return
            else:
                self._pending |= {server.refresh(): server for server in self._put_off}
                self._put_off = []
            if not self._pending:
                return
            done, _ = await asyncio.wait(
                self._pending, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                self._collect(task, self._pending.pop(task))

    def _collect(self, task: asyncio.Task[None], server: Server) -> None:
        if task.cancelled():
            failure: Error | None = Unavailable(f"the connection to {server} was closed")
        else:
            task.result()
            failure = server.failure
        if failure:
            self._failures.setdefault(server.address, []).append(failure)
        else:
            self.answered.append(server)


def _time_left_for(server: Server) -> float:
    """Seconds that are still worth waiting for its answer."""
    wait = 0 if server.failure else _WAIT_FOR_FAMILIAR if server.info else _WAIT_FOR_NEW
    return server.asked_at + wait - time.monotonic()
