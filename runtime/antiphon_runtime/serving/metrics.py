"""A service's Prometheus metrics. `docs/operations.md` says what each is for."""

from collections.abc import Callable
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

from antiphon_runtime.scheduling.jobs import StepRecord
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.bulk_queue import BulkQueue
from antiphon_runtime.serving.refusals import MESSAGES
from antiphon_runtime.serving.registry import new_registry

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.12, 0.16, 0.32, 0.64, 1.28, 5)
_ROWS = tuple(1 << power for power in range(11))
REFUSALS = ("busy", "unauthenticated", *MESSAGES)


class Metrics:
    def __init__(self, service: str) -> None:
        self.registry = new_registry()
        shared: dict[str, Any] = {"namespace": "antiphon", "registry": self.registry}
        by_pool: dict[str, Any] = shared | {"labelnames": ["pool"]}
        by_service: dict[str, Any] = shared | {"labelnames": ["service_name"]}
        self.ready = Gauge("ready", "1 while new streams are taken.", **by_service).labels(service)
        self.draining = Gauge("draining", "1 while the server waits to stop.", **shared)
        self.refusals = Counter("refusals", "RPCs that were turned away.", ["reason"], **shared)
        self.resumes = Counter("resumes", "Streams taken over from another server.", **shared)
        self.streams = Counter("streams", "Streams that ended.", ["rpc", "status"], **shared)
        self._slots = Gauge("slots", "Streams that a pool can hold.", **by_pool)
        self._in_use = Gauge("slots_in_use", "Streams that it holds.", **by_pool)
        self._queued = Gauge("queued_streams", "Bulk streams that wait for a slot.", **by_pool)
        self._lag = Gauge("lag_seconds", "How far its worst stream has been put behind.", **by_pool)
        self._frames = Counter("frames", "Frames answered.", **by_pool)
        self._late = Counter("late_frames", "Frames that took over 160 ms to answer.", **by_pool)
        self._step = Histogram("step_seconds", "Time of a step.", buckets=_SECONDS, **by_pool)
        self._batch = Histogram("batch_size", "Streams in a step.", buckets=_ROWS, **by_pool)
        self._wait = Histogram(
            "queue_wait_seconds", "A step's longest wait for it.", buckets=_SECONDS, **by_pool
        )
        self._pools: list[SlotPool[Any, Any, Any]] = []
        occupancy = Gauge("slot_occupancy", "The share taken of the fullest pool.", **by_service)
        occupancy.labels(service).set_function(
            lambda: max((1 - p.free / p.total for p in self._pools), default=0)
        )
        load = Gauge("load", "The share in use of its time, or of its slots.", **by_service)
        load.labels(service).set_function(lambda: max((p.load for p in self._pools), default=0))
        for reason in REFUSALS:  # so that a rate can see the first one
            self.refusals.labels(reason)

    def expect_streams(self, rpc: str) -> None:
        """Starts an RPC's counts at 0, so that an alert on their rise sees the first failure."""
        for status in ("OK", "INTERNAL"):
            self.streams.labels(rpc, status)

    def watch(
        self, name: str, pool: SlotPool[Any, Any, Any], queue: BulkQueue
    ) -> Callable[[StepRecord], None]:
        """Adds a pool, and gives the function that counts its steps."""
        frames, late = (counter.labels(name) for counter in (self._frames, self._late))
        step, batch, wait = (kind.labels(name) for kind in (self._step, self._batch, self._wait))

        def record(done: StepRecord) -> None:
            frames.inc(done.frames)
            late.inc(done.late_frames)
            step.observe(done.seconds)
            batch.observe(done.rows)
            wait.observe(done.longest_wait)

        self._pools.append(pool)
        self._slots.labels(name).set(pool.total)
        self._in_use.labels(name).set_function(lambda: pool.total - pool.free)
        self._queued.labels(name).set_function(lambda: queue.length)
        self._lag.labels(name).set_function(lambda: pool.lag)
        return record
