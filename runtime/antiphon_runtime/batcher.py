"""Gathers the frames of many streams into model steps. It knows neither torch nor gRPC.

Streams live on an asyncio loop and models on the batcher's one thread. They share only the
pools' seats and the seats' inboxes, under one lock.
"""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from antiphon.errors import Busy, Error

WINDOW = 64  # unanswered frames that a stream may have
# Frames often come in a burst, as from one step of the codec, and a step costs nearly as much for
# one row as for several. So while some stream is not ready, a step waits for the burst to end.
_BURST_GAP = 0.1  # of the last step's duration: a silence this long ends a burst
_LONGEST_BURST_GAP = 0.005  # seconds
_LONGEST_BURST = 4  # gaps

Options = TypeVar("Options")
Frame = TypeVar("Frame")
Answer = TypeVar("Answer")
Result = TypeVar("Result")
_Options = TypeVar("_Options", contravariant=True)
_Frame = TypeVar("_Frame", contravariant=True)
_Answer = TypeVar("_Answer", covariant=True)

# Does one short piece of what a slot needs before its first frame, and says if that was the last.
# It is told whether the slot is alone, in which case a longer piece delays nobody.
Preparation: TypeAlias = Callable[[bool], bool]

log = logging.getLogger(__name__)


class Engine(Protocol[_Options, _Frame, _Answer]):
    """A model with the state of its slots. Only the batcher's thread calls it."""

    @property
    def slots(self) -> int: ...

    @property
    def bulk_frames(self) -> int:
        """The most frames, over all rows, in a step that takes several frames from each slot."""

    def reset(self, slot: int, options: _Options) -> Preparation | None:
        """Readies a slot for a new stream, leaving nothing of the last one."""

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[_Frame]]
    ) -> Sequence[Sequence[_Answer]]:
        """Answers equally many frames, a power of two, for each slot. The slots ascend."""


class Seat(Generic[Frame, Answer]):
    """One stream's hold on a slot: frames go in, and their answers come out in order."""

    def __init__(self, pool: "SlotPool[Any, Frame, Answer]", slot: int, options: Any) -> None:
        self.slot = slot
        self.options = options
        self.inbox: deque[Frame] = deque()
        self.preparation: Preparation | None = None
        self.is_prepared = False
        self._pool = pool
        self._answers: deque[Answer] = deque()
        self._unanswered = 0
        self._finished = False
        self._failure: BaseException | None = None
        self._has_room = asyncio.Event()
        self._has_news = asyncio.Event()

    @property
    def waits_for_caller(self) -> bool:
        return self._unanswered == 0

    async def put(self, frame: Frame) -> None:
        """Queues a frame, once the window has room for it."""
        while self._unanswered >= WINDOW:
            self._has_room.clear()
            await self._has_room.wait()
        self._unanswered += 1
        self._pool.enqueue(self, frame)

    def finish(self) -> None:
        """Says that no more frames will come."""
        self._finished = True
        self._has_news.set()

    def fail(self, failure: BaseException) -> None:
        """Makes the stream raise in place of its next answer."""
        self._failure = self._failure or failure
        self._has_news.set()

    def deliver(self, answers: Sequence[Answer]) -> None:
        self._answers.extend(answers)
        self._has_news.set()

    def __aiter__(self) -> "Seat[Frame, Answer]":
        return self

    async def __anext__(self) -> Answer:
        while self._failure is None:
            if self._answers:
                self._unanswered -= 1
                self._has_room.set()
                return self._answers.popleft()
            if self._finished and self._unanswered == 0:
                raise StopAsyncIteration
            self._has_news.clear()
            await self._has_news.wait()
        raise self._failure

    def release(self) -> None:
        """Frees the slot at once. A step that is under way delivers to this seat, not the next."""
        self._pool.release(self)


@dataclass(frozen=True)
class _Batch(Generic[Frame, Answer]):
    engine: Engine[Any, Frame, Answer]
    seats: list[Seat[Frame, Answer]]
    frames: list[list[Frame]]

    def run(self) -> Sequence[Sequence[Answer]]:
        answers = self.engine.step([seat.slot for seat in self.seats], self.frames)
        if [len(row) for row in answers] != [len(row) for row in self.frames]:
            raise RuntimeError("the engine did not answer each frame once")
        return answers

    def deliver(self, answers: Sequence[Sequence[Answer]]) -> None:
        for seat, row in zip(self.seats, answers, strict=True):
            seat.deliver(row)


@dataclass(frozen=True)
class _Job:
    """Work for the model thread. It may return something to call on the streams' loop."""

    seats: list[Seat[Any, Any]]
    run: Callable[[], Callable[[], None] | None]

    def fail(self, cause: Exception) -> None:
        for seat in self.seats:
            seat.fail(Error(f"a model step failed ({type(cause).__name__}); see the server's log"))


class SlotPool(Generic[Options, Frame, Answer]):
    """Lends an engine's slots to streams, and chooses the engine's next step."""

    def __init__(self, engine: Engine[Options, Frame, Answer], work: threading.Condition) -> None:
        self._engine = engine
        self._work = work
        self._seats: dict[int, Seat[Frame, Answer]] = {}
        self._ready: dict[int, Seat[Frame, Answer]] = {}  # the seats that have frames
        self._new: deque[Seat[Frame, Answer]] = deque()
        self._preparing: deque[Seat[Frame, Answer]] = deque()
        self._stepped_last = False
        self._burst_start = self._burst_end = self._step_seconds = 0.0

    @property
    def total(self) -> int:
        return self._engine.slots

    @property
    def free(self) -> int:
        return self.total - len(self._seats)

    def check_room(self) -> None:
        if not self.free:
            raise Busy(f"all {self.total} slots are taken; try again later, or raise --slots")

    def take(self, options: Options) -> Seat[Frame, Answer]:
        """Takes the lowest free slot, which keeps the state in use close together."""
        self.check_room()
        slot = next(slot for slot in range(self.total) if slot not in self._seats)
        with self._work:
            seat = self._seats[slot] = Seat(self, slot, options)
            self._new.append(seat)
            self._work.notify()
        return seat

    def release(self, seat: Seat[Frame, Answer]) -> None:
        with self._work:
            if self._seats.get(seat.slot) is seat:
                del self._seats[seat.slot]
                self._ready.pop(seat.slot, None)
                for queue in (self._new, self._preparing):
                    if seat in queue:
                        queue.remove(seat)

    def enqueue(self, seat: Seat[Frame, Answer], frame: Frame) -> None:
        with self._work:
            if self._seats.get(seat.slot) is not seat:
                return
            seat.inbox.append(frame)
            if seat.is_prepared and seat.slot not in self._ready:
                self._burst_end = time.monotonic()
                if not self._ready:
                    self._burst_start = self._burst_end
                self._ready[seat.slot] = seat
                self._work.notify()

    @property
    def due(self) -> float:
        """When the next step should start, on the monotonic clock. Infinite if nothing is ready."""
        if not self._ready:
            return math.inf
        if len(self._ready) == len(self._seats):
            return 0
        gap = min(_BURST_GAP * self._step_seconds, _LONGEST_BURST_GAP)
        return min(self._burst_end + gap, self._burst_start + _LONGEST_BURST * gap)

    def next_job(self, now: float) -> _Job | None:
        """Frames come first, but a preparation gets one piece after each step, so it ends."""
        if self._new:
            return _Job([self._new[0]], partial(self._reset, self._new.popleft()))
        if self._preparing and (self._stepped_last or not self._ready):
            self._stepped_last = False
            alone = len(self._preparing) == len(self._seats)
            return _Job(
                [self._preparing[0]], partial(self._prepare, self._preparing.popleft(), alone)
            )
        if self.due > now:
            return None
        self._stepped_last = True
        batch = self._next_batch()
        return _Job(batch.seats, partial(self._step, batch))

    def _reset(self, seat: Seat[Frame, Answer]) -> None:
        seat.preparation = self._engine.reset(seat.slot, seat.options)
        self._queue(seat, self._preparing.append)

    def _prepare(self, seat: Seat[Frame, Answer], alone: bool) -> None:
        assert seat.preparation is not None
        if seat.preparation(alone):
            seat.preparation = None
        self._queue(seat, self._preparing.appendleft)  # one at a time: the next may reuse its work

    def _queue(
        self, seat: Seat[Frame, Answer], defer: Callable[[Seat[Frame, Answer]], None]
    ) -> None:
        with self._work:
            if self._seats.get(seat.slot) is not seat:
                return
            if seat.preparation is not None:
                defer(seat)
                return
            seat.is_prepared = True
            if seat.inbox:
                self._ready[seat.slot] = seat

    def _step(self, batch: _Batch[Frame, Answer]) -> Callable[[], None]:
        start = time.monotonic()
        answers = batch.run()
        self._step_seconds = time.monotonic() - start
        return partial(batch.deliver, answers)

    def _next_batch(self) -> _Batch[Frame, Answer]:
        """Every seat that has a frame, with as many frames each as the least behind can give.

        So a live stream never shares a step with more than one frame of anyone's backlog.
        """
        ready = [seat for _, seat in sorted(self._ready.items())]
        budget = self._engine.bulk_frames
        if len(ready) < len(self._seats):
            budget //= 4  # another stream's next frame may come at any moment, and would wait
        most = max(1, min(budget // len(ready), *(len(seat.inbox) for seat in ready)))
        count = 1 << (most.bit_length() - 1)  # few shapes, so kernels and graphs are reused
        frames = [[seat.inbox.popleft() for _ in range(count)] for seat in ready]
        self._ready = {seat.slot: seat for seat in ready if seat.inbox}
        return _Batch(self._engine, ready, frames)


class Batcher:
    """The model thread. It steps its pools in turn while they have frames, and otherwise sleeps."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._work = threading.Condition()
        self._pools: deque[SlotPool[Any, Any, Any]] = deque()
        self._jobs: deque[Callable[[], None]] = deque()
        self._stopped = False
        threading.Thread(target=self._run, name="batcher", daemon=True).start()

    def add(self, engine: Engine[Options, Frame, Answer]) -> SlotPool[Options, Frame, Answer]:
        pool = SlotPool(engine, self._work)
        with self._work:
            self._pools.append(pool)
        return pool

    async def call(self, function: Callable[[], Result]) -> Result:
        """Runs a function on the model thread, which owns the device and the compute threads."""
        result: Future[Result] = Future()

        def job() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as failure:
                    result.set_exception(failure)

        with self._work:
            self._jobs.append(job)
            self._work.notify()
        return await asyncio.wrap_future(result)

    def stop(self) -> None:
        """Ends the thread once its current step is over, without waiting for that."""
        with self._work:
            self._stopped = True
            self._work.notify()

    def _run(self) -> None:
        while job := self._wait_for_job():
            job()

    def _wait_for_job(self) -> Callable[[], None] | None:
        with self._work:
            while not self._stopped:
                if self._jobs:
                    return self._jobs.popleft()
                now = time.monotonic()
                for _ in range(len(self._pools)):
                    self._pools.rotate()
                    if job := self._pools[0].next_job(now):
                        return partial(self._work_on, job)
                due = min((pool.due for pool in self._pools), default=math.inf)
                self._work.wait(None if due == math.inf else due - now)
        return None

    def _work_on(self, job: _Job) -> None:
        try:
            report = job.run()
        except Exception as failure:
            log.exception("a model step failed, and with it %d streams", len(job.seats))
            report = partial(job.fail, failure)
        with self._work:
            if report and not self._stopped:  # else the loop may be closed
                self._loop.call_soon_threadsafe(report)
