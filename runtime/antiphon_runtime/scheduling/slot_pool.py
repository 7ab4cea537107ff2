"""Lends an engine's slots to streams, and makes the jobs that `Policy` chooses.

Streams live on an asyncio loop and models on the batcher's one thread. They share only the
pools' leases and the leases' inboxes, under one lock.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Generic

from antiphon.errors import Busy, Error
from antiphon.frames import FRAME_SECONDS
from antiphon.transport.priority import Priority
from antiphon_runtime.scheduling.admission import Admission
from antiphon_runtime.scheduling.budget import LATE_AFTER
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.engine import Answer, Engine, Frame, Options, Replay, TwoSlots
from antiphon_runtime.scheduling.jobs import ModelJob, Report, StepRecord
from antiphon_runtime.scheduling.leases import Lease, QueuedPreparation
from antiphon_runtime.scheduling.live_traffic import LiveTraffic
from antiphon_runtime.scheduling.pace import Pace, Queued
from antiphon_runtime.scheduling.policy import Policy, Work

_RERUN_FRAMES = 3  # the most frames that a resumed stream repeats before its first new one
_HAND_OVER = 0.004  # seconds, for an answer to reach its client and the next stage's frame to come


class SlotPool(Generic[Options, Frame, Answer]):
    """An engine's slots, and the frames that wait for them."""

    def __init__(
        self,
        name: str,
        engine: Engine[Options, Frame, Answer],
        costs: StepCosts,
        work: threading.Condition,
        traffic: LiveTraffic,
    ) -> None:
        self.on_step: Callable[[StepRecord], None] = lambda _: None  # called on the model thread
        self.on_release: Callable[[], None] = lambda: None
        self.on_ready: Callable[[], object] = lambda: None  # a frame came that could start a step
        self.engine = engine
        self.admission = Admission(name, costs, traffic.budget, self._count_ahead)
        self._costs = costs
        self._work = work
        self._traffic = traffic
        self._leases: dict[int, Lease[Frame, Answer]] = {}
        self._second_slots: dict[int, int] = {}  # by the first
        self._new: deque[Lease[Frame, Answer]] = deque()
        self._policy = Policy(self._leases, costs, traffic, engine.bulk_frames)

    @property
    def total(self) -> int:
        return self.engine.slots

    @property
    def free(self) -> int:
        return self.total - len(self._leases) - len(self._second_slots)

    @property
    def lag(self) -> float:
        return max((lease.lag for lease in self._leases.values()), default=0)

    @property
    def has_bulk(self) -> bool:
        """Whether any stream of less than live priority holds a slot."""
        return self.admission.bulk_streams > 0

    @property
    def load(self) -> float:
        """The share of the time budget in use, or of the slots if that is higher."""
        return max(self.admission.load, 1 - self.free / self.total)

    @property
    def room(self) -> int:
        """How many more live streams it would take."""
        on_time = max(self.admission.room, int(not self.admission.streams))
        return min(self.free, on_time) if self.admission.is_enforced else self.free

    @property
    def patience(self) -> float:
        """The seconds that its next step should wait for frames which another pool just made."""
        is_first_stage = self.admission.follower is not None
        if is_first_stage or self.admission.streams < 2 or not self._policy.lacks_frames:
            return 0
        return min(_HAND_OVER, self._costs.seconds(1) / 2)

    def check_room(self) -> None:
        if not self.free:
            raise Busy(f"all {self.total} slots are taken; try again later, or raise --slots")

    def take(
        self,
        options: Options | TwoSlots[Options],
        replay: Replay | None = None,
        suspect_after: int | None = None,
        priority: Priority = Priority.LIVE,
        is_resumed: bool = False,
        is_followed: bool = True,
    ) -> Lease[Frame, Answer]:
        """Leases the lowest free slot, which keeps the state in use close together.

        `suspect_after` is set for a stream that resumes after a failed step, and says how many
        frames ahead the failure lies. The stream is isolated (stepped by itself) until it is past
        that point. If it fails again, it is known to be the cause, and it harms no other stream.
        The last two arguments are for `Admission`.
        """
        self.check_room()
        seconds = set(self._second_slots.values())
        free = (n for n in range(self.total) if n not in self._leases and n not in seconds)
        slot, rows = next(free), 1 + isinstance(options, TwoSlots)
        if rows > self.free:
            raise Busy("guidance takes two slots, and one is free; try later, or raise --slots")
        if priority is Priority.LIVE:
            self.admission.admit(rows, is_resumed, is_followed)
        else:
            self.admission.bulk_streams += rows
        if isinstance(options, TwoSlots):
            self._second_slots[slot] = second = next(free)
            options = options.given_second(second)
        isolated = 0
        if suspect_after is not None:
            isolated = suspect_after + _RERUN_FRAMES + self.engine.bulk_frames
        pace = Pace.start(time.monotonic(), is_resumed)
        lease = Lease(
            *(slot, options, replay, priority, pace, self, rows),
            isolated_frames=isolated,
            history_left=replay.frames if replay else 0,
            is_bulk=priority is not Priority.LIVE,
        )
        with self._work:
            if not lease.is_bulk:
                self._traffic.leases.add(lease)
            self._leases[slot] = lease
            self._new.append(lease)
            self._work.notify()
        return lease

    def recover(self, failed: ModelJob) -> None:
        """Withdraws a failed job's leases, and tests the engine in one of their slots."""
        with self._work:
            for lease in failed.leases:
                self._withdraw(lease)
        self.engine.self_test(failed.leases[0].slot)

    def fail_all(self, failure: Callable[[], Error]) -> None:
        for lease in self._leases.values():
            lease.fail(failure())

    def due(self, now: float) -> float:
        """When to ask for a job, on the monotonic clock. Infinite if nothing is ready."""
        return now if self._new else self._policy.due(now)

    def next_job(self, now: float) -> ModelJob | None:
        """What must run now, if anything."""
        if self._new:
            return ModelJob(
                [self._new[0]], partial(self._reset, self._new.popleft()), has_input=False
            )
        return self._job_for(self._policy.urgent_work(now), now)

    def next_early_job(self, now: float) -> ModelJob | None:
        """Frames that are soon to be urgent get the gaps first, or they would slow a live step."""
        return self.next_bulk_job(now) if self._policy.is_nearly_due(now) else None

    def next_bulk_job(self, now: float) -> ModelJob | None:
        """What to run now, given that no pool has anything more urgent."""
        return self._job_for(self._policy.spare_work(now), now)

    def _count_ahead(self, now: float) -> int:
        leases = tuple(self._leases.values())
        return sum(one.rows for one in leases if one.pace.is_ahead(now) and not one.is_bulk)

    def _job_for(self, work: Work | None, now: float) -> ModelJob | None:
        if work is None:
            return None
        if isinstance(work, Lease):
            alone = not any(other.is_prepared for other in self._leases.values())
            return ModelJob([work], partial(self._prepare, work, alone))
        leases, most = work
        count = _power_of_two(most, *(len(lease.inbox) for lease in leases)) if most > 1 else 1
        rows = {lease.slot: self._take_frames(lease, count, now) for lease in leases}
        leases = sorted(leases, key=attrgetter("slot"))
        return ModelJob(leases, partial(self._step, leases, [rows[one.slot] for one in leases]))

    def release(self, lease: Lease[Frame, Answer]) -> None:
        with self._work:
            self._withdraw(lease)
            if self._leases.get(lease.slot) is not lease:
                return
            del self._leases[lease.slot]
            self._second_slots.pop(lease.slot, None)
            if lease.is_bulk:
                self.admission.bulk_streams -= lease.rows
            else:
                self.admission.release(lease.rows)
            self._traffic.leases.discard(lease)
            self._work.notify()  # bulk work may have been waiting for its frame
        self.on_release()

    def _withdraw(self, lease: Lease[Frame, Answer]) -> None:
        if not lease.is_withdrawn:
            lease.is_withdrawn = True
            self._policy.remove(lease)
            if lease in self._new:
                self._new.remove(lease)

    def enqueue(self, lease: Lease[Frame, Answer], frame: Frame | QueuedPreparation) -> None:
        with self._work:
            if lease.is_withdrawn:
                return
            now = time.monotonic()
            if lease.history_left > len(lease.inbox):  # which has no place in real time
                lease.inbox.append(Queued(frame, 0, math.inf))
            else:
                pace = lease.pace
                lease.inbox.append(
                    pace.queue(frame, now, lease.unanswered < 2, self._traffic.stalls)
                )
                if pace.is_rushing != lease.is_bulk and lease.priority is Priority.LIVE:
                    lease.is_bulk = pace.is_rushing
                    moved = lease.rows if lease.is_bulk else -lease.rows
                    self.admission.release(moved)
                    self.admission.bulk_streams += moved
            if lease.is_ready:
                return
            if lease.is_prepared and type(frame) is not QueuedPreparation:
                if self._policy.add_ready(lease, now):
                    self.on_ready()
            elif lease.is_prepared or lease.waits_for_history:
                self._schedule(lease)

    def _schedule(self, lease: Lease[Frame, Answer], first: bool = False) -> None:
        """Queues a lease for whatever it needs next."""
        with self._work:
            if lease.is_withdrawn:
                return
            inbox = lease.inbox
            if not lease.preparation and inbox and type(inbox[0].frame) is QueuedPreparation:
                queued = inbox.pop(0)
                lease.preparation, lease.preparation_urgent_at = queued.frame.run, queued.urgent_at
            wanted = min(lease.history_left, lease.replay.chunk_size(False)) if lease.replay else 0
            lease.waits_for_history = not lease.preparation and len(inbox) < wanted
            lease.is_prepared = not (lease.preparation or lease.history_left)
            if lease.is_prepared and inbox:
                self._policy.add_ready(lease, time.monotonic())
            elif not (lease.is_prepared or lease.waits_for_history):
                self._policy.add_preparing(lease, first, time.monotonic())
            self._work.notify()

    def _reset(self, lease: Lease[Frame, Answer]) -> None:
        if lease.isolated_frames:  # so that it is not blamed for a device that was already broken
            self.engine.self_test(lease.slot)
        lease.preparation = self.engine.reset(lease.slot, lease.options)
        self._schedule(lease)

    def _prepare(self, lease: Lease[Frame, Answer], alone: bool) -> Report | None:
        """Runs one chunk of a prompt or a replay.

        The lease then goes back to the head of the queue, so that a prompt is finished, and cached,
        before the next one starts.
        """
        count, start = 0, time.monotonic()
        if lease.preparation and lease.preparation(alone):
            lease.preparation = None
        elif lease.replay and not lease.preparation:
            count = _power_of_two(
                lease.history_left, len(lease.inbox), lease.replay.chunk_size(alone)
            )
            with self._work:
                frames = [lease.inbox.pop(0).frame for _ in range(count)]
                lease.history_left -= count
            lease.replay.run(lease.slot, frames)
            lease.position += count
        end = lease.prepared_at = time.monotonic()
        if not alone:
            self._costs.record_chunk(end - start, recurs=lease.pace.is_speech)
        self._traffic.note_step(start, end, is_live=lease.urgent_at <= start)
        self._schedule(lease, first=True)
        return partial(lease.deliver, [None] * count) if count else None

    def _take_frames(self, lease: Lease[Frame, Answer], count: int, now: float) -> list[Queued]:
        inbox = lease.inbox
        self._policy.remove(lease)
        row = inbox[:count]
        del inbox[:count]
        if inbox and type(inbox[0].frame) is QueuedPreparation:
            self._schedule(lease)
        elif inbox:
            self._policy.add_ready(lease, now)
        return row

    def _step(self, leases: list[Lease[Frame, Answer]], rows: list[list[Queued]]) -> Report:
        start, frames = time.monotonic(), [[queued.frame for queued in row] for row in rows]
        answers = self.engine.step([lease.slot for lease in leases], frames)
        if list(map(len, answers)) != list(map(len, frames)):
            raise RuntimeError("the engine did not answer each frame once")
        end, count, window = time.monotonic(), len(frames[0]), self._costs.window_frames
        late, longest, size, fill, is_live = 0, 0.0, 0, 0.0, False
        for lease, row in zip(leases, rows, strict=True):
            # The wait for a stream's own prompt or replay is no fault of the server's.
            since = row[0].since if row[0].since > lease.prepared_at else lease.prepared_at
            delay = end - since if since < end else 0
            lease.delays[int(1000 * delay + 0.5)] += count
            if not lease.is_bulk:
                lease.lag = delay - FRAME_SECONDS if delay > FRAME_SECONDS else 0
                longest = delay if delay > longest else longest
                late += count * (delay > LATE_AFTER)
                is_live |= row[0].urgent_at <= start + FRAME_SECONDS
            size += lease.rows
            fill += lease.rows * (lease.position / window if lease.position < window else 1)
            lease.position += count
            if lease.isolated_frames:
                lease.isolated_frames = max(0, lease.isolated_frames - count)
        if count == 1:  # as live steps are; several frames of a stream cost less
            self._costs.record(size, fill, (end - start) * self._traffic.budget.uncontended, end)
        self._traffic.note_step(start, end, is_live)
        wait = max(0, longest - (end - start))
        self.on_step(StepRecord(end - start, len(leases), count * len(leases), late, wait))
        return partial(_deliver, leases, answers)


def _power_of_two(*limits: int) -> int:
    """The largest power of two within all the limits, and at least 1.

    Steps then come in few shapes, which need few compiled kernels and graphs.
    """
    return 1 << (max(1, min(limits)).bit_length() - 1)


def _deliver(leases: list[Lease[Any, Answer]], answers: Sequence[Sequence[Answer]]) -> None:
    for lease, row in zip(leases, answers, strict=True):
        lease.deliver(row)
