"""The model thread, which runs its pools' jobs. It knows neither torch nor gRPC."""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from antiphon.errors import Reason
from antiphon.threads import fulfil
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.engine import Answer, Engine, Frame, Options
from antiphon_runtime.scheduling.jobs import ModelJob
from antiphon_runtime.scheduling.live_traffic import LiveTraffic
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.refusals import refusal

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Batcher:
    """Runs the model thread, which steps each pool in turn and sleeps when none has frames.

    Any pool's urgent frames come before every pool's other work.

    After a job fails, it tests the device. If that fails too, it sets `broken` and stops for good.
    """

    def __init__(self) -> None:
        self.broken = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._work = threading.Condition()
        self._pools: deque[SlotPool[Any, Any, Any]] = deque()
        self._jobs: deque[Callable[[], None]] = deque()
        self.traffic = LiveTraffic()
        self.take_turn: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        self._stopped = False
        self._busy_since = math.inf
        threading.Thread(target=self._run, name="batcher", daemon=True).start()

    def add(
        self, name: str, engine: Engine[Options, Frame, Answer], costs: StepCosts
    ) -> SlotPool[Options, Frame, Answer]:
        pool = SlotPool(name, engine, costs, self._work, self.traffic)
        # Woken in the middle of a message's frames, the thread would only wait for the GIL.
        pool.on_ready = partial(self._loop.call_soon, self._wake)
        with self._work:
            self._pools.append(pool)
        return pool

    @property
    def busy_seconds(self) -> float:
        """How long the step that is under way has taken."""
        return max(0, time.monotonic() - self._busy_since)

    async def call(self, function: Callable[[], Result]) -> Result:
        """Runs a function on the model thread, which owns the device and the compute threads."""
        result: Future[Result] = Future()
        self._jobs.append(partial(fulfil, result, function))
        self._wake()
        return await asyncio.wrap_future(result)

    def stop(self) -> None:
        """Ends the thread once its current step is over, without waiting for that."""
        self._stopped = True
        self._wake()

    def _wake(self) -> None:
        with self._work:
            self._work.notify()

    def _run(self) -> None:
        job = None
        while True:
            with self._work:
                if self._stopped:
                    return
                wait = self._seconds_to_work()
                if wait == math.inf or (wait > 0 and not job):  # after a job, see to the hand-over
                    job = None
                    self._work.wait(None if wait == math.inf else wait)
                    continue
            with self.take_turn() as follows_neighbour:  # first, so a step has the newest frames
                with self._work:
                    if follows_neighbour or job:
                        # The first pool is the one that ran last.
                        self._await_hand_over([*self._pools][not follows_neighbour :])
                    job = self._next_job(time.monotonic())
                if job:
                    job()

    def _seconds_to_work(self) -> float:
        now = time.monotonic()
        due = min([pool.due(now) for pool in self._pools], default=math.inf)
        return 0 if self._jobs else due - now

    def _await_hand_over(self, pools: list[SlotPool[Any, Any, Any]]) -> None:
        """Gives the answers of the step that just ended time to come back, through their clients.

        They would otherwise miss the next stage's step by a moment, and wait a whole round.
        """
        if seconds := max((pool.patience for pool in pools), default=0):
            self._work.wait_for(lambda: not any(pool.patience for pool in pools), seconds)

    def _next_job(self, now: float) -> Callable[[], None] | None:
        if self._jobs:
            return self._jobs.popleft()
        for choose in (SlotPool.next_job, SlotPool.next_early_job, SlotPool.next_bulk_job):
            for _ in range(len(self._pools)):
                self._pools.rotate()
                if job := choose(self._pools[0], now):
                    return partial(self._work_on, self._pools[0], job)
        return None

    def _work_on(self, pool: SlotPool[Any, Any, Any], job: ModelJob) -> None:
        self._busy_since, broke_device = time.monotonic(), False
        try:
            report = job.run()
        except Exception as failure:
            fields = {"call_id": ",".join(lease.call_id for lease in job.leases)}
            log.exception(
                "a model step failed, and with it %d streams",
                len(job.leases),
                extra={"fields": fields},
            )
            broke_device = not _recovers(pool, job)
            report = partial(job.fail, failure, broke_device)
        self._busy_since = math.inf
        with self._work:
            if report and not self._stopped:  # else the loop may be closed
                self._loop.call_soon_threadsafe(report)
                if broke_device:
                    self._stopped = True
                    self._loop.call_soon_threadsafe(self._mark_broken)

    def _mark_broken(self) -> None:
        self.broken.set()
        for pool in self._pools:
            pool.fail_all(partial(refusal, Reason.BROKEN))


def _recovers(pool: SlotPool[Any, Any, Any], failed: ModelJob) -> bool:
    """Whether the engine still works after a failed job.

    A CUDA error can be sticky: from then on, everything that the process asks of the GPU fails.
    """
    try:
        pool.recover(failed)
    except Exception:
        log.exception("the model fails on input that is known to be good, so this replica stops")
        return False
    return True
