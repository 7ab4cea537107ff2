"""Whether a server takes streams, and which it has."""

import asyncio
import contextlib
from typing import Any

from antiphon.errors import Unavailable
from antiphon_runtime.batcher import Batcher
from antiphon_runtime.metrics import Metrics
from antiphon_runtime.seats import Answer, Engine, Frame, Options
from antiphon_runtime.settings import Settings
from antiphon_runtime.slot_pool import SlotPool

_REASONS = {
    "loading": "the model is still loading; try again shortly",
    "stuck": "the server's model is stuck in a step; try another replica",
    "draining": "the server is draining; try another replica",
}


class Status:
    """A full server is still ready: unready pods are the first that Kubernetes removes."""

    def __init__(self, service: str, settings: Settings) -> None:
        self.settings = settings
        self.batcher = Batcher()
        self.metrics = Metrics(service)
        self.is_loading = True
        self.draining = asyncio.Event()
        self.open_streams: set[Any] = set()
        self.metrics.ready.set_function(lambda: self.is_ready)
        self.metrics.draining.set_function(self.draining.is_set)

    def add_pool(
        self, name: str, engine: Engine[Options, Frame, Answer]
    ) -> SlotPool[Options, Frame, Answer]:
        self.metrics.watch(name, pool := self.batcher.add(engine))
        return pool

    @property
    def is_live(self) -> bool:
        return self.batcher.busy_seconds < self.settings.stuck_after

    @property
    def is_ready(self) -> bool:
        return self.is_live and not (self.is_loading or self.draining.is_set())

    async def tick(self, seconds: float = 1) -> None:
        """Waits that long, or until the server starts to drain."""
        if self.draining.is_set():
            await asyncio.sleep(seconds)
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.draining.wait()

    def check_working(self) -> None:
        if self.is_loading or not self.is_live:
            raise self.refusal("loading" if self.is_loading else "stuck")

    def refusal(self, reason: str) -> Unavailable:
        self.metrics.refusals.labels(reason).inc()
        return Unavailable(_REASONS[reason])
