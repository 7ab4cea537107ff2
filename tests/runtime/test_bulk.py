"""Bulk work: what counts as it, how it yields steps, and how it queues for slots."""

import asyncio
import io
import threading

import numpy as np
import pytest

from antiphon import AsyncSession, Busy, InvalidInput, Unavailable
from antiphon.calls.bulk import priority_of
from antiphon.transport.priority import Priority
from antiphon_runtime.scheduling import slot_pool
from antiphon_runtime.scheduling.live_traffic import LiveTraffic
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.scheduling.step_times import StepTimes
from antiphon_runtime.serving import bulk_queue
from antiphon_runtime.serving.bulk_queue import BulkQueue
from helpers import FRAMES, SPEECH, SPEECH_FILE


class Simulation:
    """An engine and a clock that only its steps and the waits between them move."""

    slots = 32

    def __init__(self, monkeypatch, fixed, per_frame, bulk_frames=1):
        self.now, self.bulk_frames, self._costs = 1000.0, bulk_frames, (fixed, per_frame)
        monkeypatch.setattr(slot_pool, "time", self)
        (lock := threading.Condition()).acquire()  # as the batcher holds it while it chooses
        self.pool = SlotPool(self, lock, LiveTraffic())

    def monotonic(self):
        return self.now

    def reset(self, slot, options):
        pass

    def step(self, slots, frames):
        self.now += self._costs[0] + self._costs[1] * sum(map(len, frames))
        return frames

    def run(self, callers, files, seconds=30):
        """The latencies of callers who send in real time, and how many frames each file got."""
        latencies, done, start = [], [0] * files, self.now

        def add_file(number):
            def refill(answers):
                done[number] += len(answers)
                for answer in answers:
                    lease.put(answer)

            lease = self.pool.take(None, priority=Priority.BULK)
            lease.on_answers = refill
            for _ in range(32):
                lease.put(None)

        for number in range(files):
            add_file(number)
        due = {self.pool.take(None): start + 0.08 * n / callers for n in range(callers)}
        for lease in due:
            lease.on_answers = lambda sent: latencies.extend(self.now - time for time in sent)
        while self.now < start + seconds:
            for lease, time in due.items():
                if time <= self.now:
                    now, self.now = self.now, time  # it came during the step
                    lease.put(time)
                    due[lease], self.now = time + 0.08, now
            if job := self.pool.next_job(self.now) or self.pool.next_bulk_job(self.now):
                (job.run() or bool)()
            else:
                wake = min(self.pool.due(self.now), *due.values(), np.inf)
                assert wake > self.now, "the batcher would spin"
                self.now = wake
        return latencies, done


ENGINES = {
    "a tiny model": (0.002, 0.0002),
    "a codec on a CPU": (0.015, 0.012, 16),
    "an LM on a CPU": (0.035, 0.008),
    "an LM on a GPU": (0.012, 0.00005),
}


@pytest.mark.parametrize("callers", [1, 3])
@pytest.mark.parametrize("engine", ENGINES)
def test_files_barely_slow_live_callers_and_none_starves(monkeypatch, engine, callers):
    alone, _ = Simulation(monkeypatch, *ENGINES[engine]).run(callers, files=0)
    beside, done = Simulation(monkeypatch, *ENGINES[engine]).run(callers, files=24)
    assert np.median(beside) < 1.5 * np.median(alone)
    assert min(done) > 0
    assert max(done) <= 1.2 * min(done) + 16, "they take turns"


def test_files_use_the_gaps_between_live_frames_and_the_whole_device_without_them(monkeypatch):
    _, alone = Simulation(monkeypatch, 0.002, 0.0002).run(0, files=24, seconds=3)
    assert sum(alone) > 0.95 * 3 * 24 / (0.002 + 24 * 0.0002)
    _, beside = Simulation(monkeypatch, 0.002, 0.0002).run(1, files=24, seconds=3)
    assert sum(beside) > 0.25 * sum(alone)


def test_files_share_live_steps_where_rows_cost_little(monkeypatch):
    latencies, done = Simulation(monkeypatch, *ENGINES["an LM on a GPU"]).run(8, files=24)
    assert min(done) > len(latencies) / 8


def test_one_slow_measurement_does_not_keep_steps_small():
    times = StepTimes()
    times.record(2, 1.0)
    for _ in range(3000):
        size = min(64, max(1, times.largest_within(0.01)))
        times.record(size, 0.002 + 0.0005 * size)
    assert 12 <= times.largest_within(0.01) <= 20


def test_bulk_streams_leave_slots_free_and_take_turns_in_a_bounded_queue(monkeypatch):
    monkeypatch.setattr(bulk_queue, "MAX_QUEUED", 3)
    monkeypatch.setattr(bulk_queue, "_PATIENCE", 0)
    pool, refusals = Simulation(monkeypatch, 0, 0).pool, []

    def check_server():
        for refusal in refusals:
            raise refusal

    async def run():
        queue = BulkQueue(pool, None, check_server)

        async def join():
            await queue.wait()
            return pool.take(None, priority=Priority.BULK)

        running = [await join() for _ in range(24)]
        first, gone, third = waiting = [asyncio.create_task(join()) for _ in range(3)]
        await asyncio.sleep(0)
        with pytest.raises(Busy, match="already waiting"):
            await join()
        live = [pool.take(None) for _ in range(8)]
        for lease in live:
            lease.release()
        await asyncio.sleep(0.01)
        assert not any(task.done() for task in waiting)
        gone.cancel()
        running.pop().release()
        running.append(await first)
        assert (third.done(), queue.length) == (False, 1)
        refusals.append(Unavailable("draining"))
        with pytest.raises(Unavailable):
            await third

        refusals.clear()
        for lease in running:
            lease.release()
            pool.take(None)
        with pytest.raises(Busy, match="the 8 that files must leave"):
            await join()

    asyncio.run(run())


def test_only_what_is_all_there_is_bulk():
    recorded = [SPEECH, SPEECH_FILE, str(SPEECH_FILE), io.BytesIO(), b"ab", list(FRAMES)]
    assert {priority_of(audio) for audio in recorded} == {Priority.BULK}
    assert {priority_of(audio) for audio in (None, iter(FRAMES), io.RawIOBase())} == {Priority.LIVE}
    assert priority_of(SPEECH, is_dialogue=True) is Priority.LOW
    assert priority_of(SPEECH, bulk=False) is Priority.LIVE
    assert priority_of(iter(FRAMES), bulk=True) is Priority.BULK
    with pytest.raises(InvalidInput, match="bulk"):
        priority_of(SPEECH, bulk="yes")


def test_more_files_than_slots_all_get_the_same_words(stt):
    async def run():
        async with AsyncSession(stt.codec, stt.lm) as session:

            async def words(**options):
                return [word async for word in session.transcribe(SPEECH, **options)]

            return await asyncio.gather(words(bulk=False), *(words() for _ in range(12)))

    live, *files = asyncio.run(run())
    assert live and files == [live] * 12
