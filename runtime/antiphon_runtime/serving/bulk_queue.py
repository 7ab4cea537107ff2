"""Keeps a pool's last slots for live callers, and makes bulk streams take turns for the others."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from antiphon.errors import Busy
from antiphon.tasks import Changes
from antiphon_runtime.scheduling.slot_pool import SlotPool

MAX_QUEUED = 256  # streams of one team
_MOST_TEAMS = 4  # whose queues can all be full
_PATIENCE = 10  # seconds that a stream waits for live callers to leave, who may stay for hours
_CHECK_EVERY = 0.25  # seconds


@dataclass
class _TeamQueue:
    """Only the stream at its head waits among the other teams'."""

    head: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class BulkQueue:
    """The bulk streams that wait for one pool's slots. Teams take turns, each in its own order."""

    def __init__(
        self, pool: SlotPool[Any, Any, Any], reserved: int | None, check_server: Callable[[], None]
    ) -> None:
        """`check_server` raises once waiting is in vain. One slot is always open to bulk work."""
        self.length = 0
        self._reserved = math.ceil(pool.total / 4) if reserved is None else reserved
        self._reserved = min(self._reserved, pool.total - 1)
        self._pool = pool
        self._check_server = check_server
        self._head = asyncio.Lock()  # which is fair
        self._teams: dict[str, _TeamQueue] = {}
        self._releases = Changes()
        self._bulk_seen_at = -math.inf
        pool.on_release = self._releases.notify

    async def wait(self, first: bool = False, team: str = "") -> None:
        """Returns when the caller may take a slot, or raises `Busy`.

        It waits behind other bulk work for as long as that takes. A resumed stream goes `first`.
        """
        if not self._pool.has_bulk:
            self._pool.check_room()
        own = self._teams.get(team, _TeamQueue())
        if own.length >= MAX_QUEUED or self.length >= _MOST_TEAMS * MAX_QUEUED:
            raise Busy(f"{MAX_QUEUED} files are already waiting for a slot; try again later")
        self._teams[team], own.length, self.length = own, own.length + 1, self.length + 1
        came_at = time.monotonic()
        try:
            async with contextlib.AsyncExitStack() as turn:
                for head in () if first else (own.head, self._head):
                    await turn.enter_async_context(head)
                await self._wait_for_room(came_at)
        finally:
            own.length, self.length = own.length - 1, self.length - 1
            if not own.length:
                del self._teams[team]

    async def _wait_for_room(self, came_at: float) -> None:
        while True:
            self._check_server()
            if self._pool.free > self._reserved:
                return
            if self._pool.has_bulk:
                self._bulk_seen_at = time.monotonic()
            elif time.monotonic() - max(came_at, self._bulk_seen_at) >= _PATIENCE:
                raise Busy(
                    f"live calls have all the slots but the {self._reserved} that files must leave "
                    "free; try again later, raise --slots, or lower --reserved-slots"
                )
            await self._releases.until(lambda: self._pool.free > self._reserved, _CHECK_EVERY)
