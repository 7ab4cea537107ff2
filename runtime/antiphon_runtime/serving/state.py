"""Whether a server is live and ready, and which streams it has open."""

import asyncio
import contextlib
import contextvars
import logging
import math
import time
from typing import Any

from antiphon.errors import Reason, Unavailable
from antiphon_runtime.access.certificates import Certificates
from antiphon_runtime.scheduling.batcher import Batcher
from antiphon_runtime.scheduling.budget import Neighbour
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.engine import Answer, Engine, Frame, Options
from antiphon_runtime.scheduling.jobs import StepRecord
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.accounts import Accounts
from antiphon_runtime.serving.bulk_queue import BulkQueue
from antiphon_runtime.serving.metrics import Metrics
from antiphon_runtime.serving.neighbours import Neighbours
from antiphon_runtime.serving.refusals import refusal
from antiphon_runtime.settings import Settings

_BEAT = 0.1  # seconds, while there are streams
_WARN_EVERY = 10  # seconds

log = logging.getLogger(__name__)


class ServerState:
    """A server's state, as its probes and its callers see it.

    A full server is still ready, since unready pods are the first that Kubernetes removes.
    """

    def __init__(self, service: str, settings: Settings) -> None:
        self.settings = settings
        self.batcher = Batcher()
        self.metrics = Metrics(service)
        self.accounts = Accounts(settings.access, service, self.metrics.registry)
        self.certificates = Certificates(settings.access, self.metrics.registry)
        self.service_name, self.model_name = service, ""
        self.is_loading = True
        self.draining = asyncio.Event()
        self.open_streams: set[Any] = set()
        self.bulk_queues: dict[SlotPool[Any, Any, Any], BulkQueue] = {}
        self.neighbours: Neighbours | None = None  # once the device is known
        self.takes_turns = False
        self._busy = 0.0  # the share of the last second that the model ran for
        self._late_frames, self._warned_at = 0, -math.inf
        self._watcher: asyncio.Task[None] | None = None
        self.metrics.ready.set_function(lambda: self.is_ready)
        self.metrics.draining.set_function(self.draining.is_set)

    def add_pool(
        self, name: str, engine: Engine[Options, Frame, Answer], costs: StepCosts
    ) -> SlotPool[Options, Frame, Answer]:
        pool = self.batcher.add(name, engine, costs)
        pool.admission.is_enforced = self.settings.slots is None
        queue = BulkQueue(pool, self.settings.reserved_slots, self.check_admitting)
        self.bulk_queues[pool] = queue
        record = self.metrics.watch(name, pool, queue)

        def on_step(step: StepRecord) -> None:
            record(step)
            self._late_frames += step.late_frames

        pool.on_step = on_step
        return pool

    def reload(self) -> None:
        """Reads the keys and the certificates again, and ends the calls that no key admits."""
        self.certificates.reload()
        if self.accounts.keyring.reload():
            for stream in list(self.open_streams):
                stream.check_key()

    def take_turns(self) -> None:
        """From now on, steps wait for those of any neighbour that does the same."""
        if self.neighbours and (turns := self.neighbours.open_turns()):
            self.takes_turns, traffic = True, self.batcher.traffic
            self.batcher.take_turn = lambda: turns.taken(lambda: traffic.leases)

    def hear_neighbours(self) -> None:
        if self.neighbours:
            self.batcher.traffic.budget.neighbours = self.neighbours.read()

    def tell_neighbours(self) -> None:
        if self.neighbours:
            claims = self.batcher.traffic.budget.claims
            busy = 0 if self.takes_turns else self._busy * max((c.cores for c in claims), default=1)
            self.neighbours.publish(Neighbour(claims, busy))

    @property
    def is_live(self) -> bool:
        return self._fault is None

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

    def add_stream(self, stream: Any) -> None:
        """Calls its `check` about once a second while it is open, and as the server drains.

        One task calls every stream's, which costs far less than a timer for each.
        """
        self.open_streams.add(stream)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(), context=contextvars.Context())

    async def _watch(self) -> None:
        traffic, every = self.batcher.traffic, min(1, self.settings.idle_timeout / 4)
        checked_at, busy, was_draining = time.monotonic(), traffic.busy_seconds, False
        while self.open_streams:
            traffic.stalls.beat(time.monotonic())
            await self.tick(min(_BEAT, every))
            now = time.monotonic()
            if now >= checked_at + every or (self.draining.is_set() and not was_draining):
                self._busy = (traffic.busy_seconds - busy) / (now - checked_at)
                checked_at, busy, was_draining = now, traffic.busy_seconds, self.draining.is_set()
                self.hear_neighbours()
                self.tell_neighbours()
                self._warn_if_behind(now)
                for stream in list(self.open_streams):
                    stream.check()
        traffic.stalls.begins_at, self._busy = math.inf, 0
        self.tell_neighbours()
        self._warn_if_behind(time.monotonic())

    def _warn_if_behind(self, now: float) -> None:
        if self._late_frames and now >= self._warned_at + _WARN_EVERY:
            fields = {"late_frames": self._late_frames, "streams": len(self.open_streams)}
            self._late_frames, self._warned_at = 0, now
            log.warning("the server has fallen behind real time", extra={"fields": fields})

    def check_working(self) -> None:
        if reason := Reason.LOADING if self.is_loading else self._fault:
            raise self.refusal(reason)

    def check_admitting(self) -> None:
        """Raises unless the server takes new streams."""
        self.check_working()
        if self.draining.is_set():
            raise self.refusal(Reason.DRAINING)

    def refusal(self, reason: Reason) -> Unavailable:
        self.metrics.refusals.labels(reason).inc()
        return refusal(reason)

    @property
    def _fault(self) -> Reason | None:
        if self.batcher.broken.is_set():
            return Reason.BROKEN
        return Reason.STUCK if self.batcher.busy_seconds >= self.settings.stuck_after else None
