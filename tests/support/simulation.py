"""The real scheduler over a made-up engine, with a clock that only steps and waits move."""

import math
import random
import threading
from dataclasses import dataclass, field

from antiphon.frames import FRAME_SECONDS
from antiphon.transport.priority import Priority
from antiphon_runtime.scheduling import admission, slot_pool
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.engine import Engine
from antiphon_runtime.scheduling.live_traffic import LiveTraffic
from antiphon_runtime.scheduling.slot_pool import SlotPool

# Seconds: for a step, for each frame in it, and more for a frame whose window is full.
ENGINES = {
    "a tiny model": (0.002, 0.0002, 0),
    "a codec on a CPU": (0.015, 0.011, 0.001),
    "an LM on a CPU": (0.035, 0.005, 0.003),
    "an LM on a GPU": (0.012, 0.00005, 0.0004),
}


class Clock:
    def __init__(self, monkeypatch):
        self.now = 1000.0
        for module in (slot_pool, admission):
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now


@dataclass
class Caller:
    lease: object
    due: float  # when it next sends, or next plays a frame of speech
    answered: list = field(default_factory=list)  # the time of each answer
    delays: list = field(default_factory=list)


class Replica(Engine):
    """One pool and its engine. `slowdown` is a noisy host's."""

    window_frames = 50

    def __init__(self, clock, engine, slots=256, bulk_frames=1):
        self.clock, self.slots, self.bulk_frames, self.slowdown = clock, slots, bulk_frames, 1
        self.now, self.paced = clock.now, []
        self._costs, self._positions, self._chance = ENGINES[engine], {}, random.Random(0)
        (lock := threading.Condition()).acquire()  # as the batcher holds it while it chooses
        self.traffic, costs = LiveTraffic(), StepCosts.measure(self, clock.monotonic)
        self.pool, clock.now = SlotPool("lm", self, costs, lock, self.traffic), self.now

    def reset(self, slot, prefill):
        self._positions[slot] = 0
        return prefill

    def rehearse(self, slots, is_full):
        self._positions = dict.fromkeys(slots, self.window_frames * is_full)
        return lambda: self.step(slots, [[None]] * len(slots))

    def step(self, slots, frames):
        fixed, per_frame, per_window = self._costs
        fill = sum(min(1, self._positions[slot] / self.window_frames) for slot in slots)
        seconds = fixed + len(frames[0]) * (per_frame * len(slots) + per_window * fill)
        self.clock.now += seconds * self.slowdown * self._chance.uniform(0.95, 1.05)
        for slot in slots:
            self._positions[slot] += len(frames[0])
        return frames

    def call(self, prefill=None, is_resumed=False):
        """A caller who sends in real time."""
        lease = self.pool.take(prefill, is_resumed=is_resumed)
        self.paced.append(
            caller := Caller(lease, self.now + self._chance.uniform(0, FRAME_SECONDS))
        )
        lease.on_answers = lambda sent: caller.delays.extend(self.clock.now - at for at in sent)
        return caller

    def rush(self, priority=Priority.BULK, is_speech=False):
        """A stream that takes all it can get: a file, a sender with no pacing, or a text."""
        caller = Caller(lease := self.pool.take(None, priority=priority), self.now)
        lease.pace.is_speech = is_speech

        def refill(answers):
            for _ in answers:
                caller.answered.append(self.clock.now)
                if is_speech:
                    lease.pace.note_heard(self.clock.now)
                lease.put(None)

        lease.on_answers = refill
        for _ in range(1 if is_speech else 32):
            lease.put(None)
        return caller

    def hang_up(self, caller):
        caller.lease.release()
        self.paced = [other for other in self.paced if other is not caller]

    def run(self, seconds):
        clock, pool, end = self.clock, self.pool, self.now + seconds
        while self.now < end:
            for caller in self.paced:
                while caller.due <= self.now:
                    clock.now = caller.due  # it came during the step
                    caller.lease.put(caller.due)
                    caller.due += FRAME_SECONDS
            clock.now = self.now
            if job := pool.next_job(self.now) or pool.next_bulk_job(self.now):
                (job.run() or bool)()
            else:
                due = min((caller.due for caller in self.paced), default=math.inf)
                clock.now = min(pool.due(self.now), due, end)
                assert clock.now > self.now, "the batcher would spin"
            self.now = clock.now
