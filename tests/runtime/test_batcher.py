"""The batcher alone, over an engine that keeps running sums."""

import asyncio
import contextlib
import random
import threading

import pytest

from antiphon import Busy, Error
from antiphon_runtime.scheduling import ready, slot_pool
from antiphon_runtime.scheduling.batcher import Batcher
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.leases import MAX_UNANSWERED_FRAMES


class Sums:
    """Answers each frame with its slot's total so far. The option is the starting total."""

    def __init__(self, slots=4, bulk_frames=1):
        self.slots, self.bulk_frames = slots, bulk_frames
        self.totals, self.steps = {}, []
        self.stepping, self.may_step = threading.Event(), threading.Event()
        self.may_step.set()

    def reset(self, slot, options):
        self.totals[slot] = options

    def self_test(self, slot):
        self.reset(slot, 0)

    def step(self, slots, frames):
        self.stepping.set()
        self.may_step.wait()
        self.steps.append((list(slots), len(frames[0])))
        return [
            [self._add(s, frame) for frame in row] for s, row in zip(slots, frames, strict=True)
        ]

    def _add(self, slot, frame):
        self.totals[slot] += frame
        return self.totals[slot]

    async def hold(self, seat):
        """Keeps the model thread inside a step of this seat's, so that work piles up."""
        self.may_step.clear()
        self.stepping.clear()
        seat.put(0)
        await asyncio.to_thread(self.stepping.wait)


def run(scenario, *engines):
    async def main():
        thread = Batcher()
        try:
            pools = [thread.add("lm", engine, StepCosts(1e-4, 1e-5)) for engine in engines]
            await asyncio.wait_for(scenario(*pools), 60)
        finally:
            thread.stop()

    asyncio.run(main())


def put(seat, frames):
    for frame in frames:
        seat.put(frame)


async def take(seat, count):
    return [await anext(seat) for _ in range(count)]


def test_ready_streams_share_a_step_and_stalled_ones_are_left_out():
    engine = Sums()

    async def scenario(pool):
        first, _stalled, third, fourth = (pool.take(100 * n) for n in range(4))
        await engine.hold(first)
        put(fourth, [4])
        put(third, [3])
        engine.may_step.set()
        assert await take(third, 1) + await take(fourth, 1) == [203, 304]

    run(scenario, engine)
    assert engine.steps == [([0], 1), ([2, 3], 1)]


def test_frames_that_come_in_a_burst_share_a_step(monkeypatch):
    monkeypatch.setattr(ready, "_LONGEST_BURST_GAP", 60)
    engine = Sums()

    async def scenario(pool):
        seats, pool.admission.costs.fixed = [pool.take(0) for _ in range(3)], 600
        for seat in seats:
            await asyncio.sleep(0.02)
            seat.put(1)
        await take(seats[0], 1)

    run(scenario, engine)
    assert engine.steps == [([0, 1, 2], 1)]


def test_a_backlog_goes_many_frames_at_a_time():
    engine = Sums(bulk_frames=16)

    async def scenario(pool):
        seat = pool.take(0)
        await engine.hold(seat)
        put(seat, [1] * 23)
        engine.may_step.set()
        assert await take(seat, 24) == list(range(24))

    run(scenario, engine)
    assert [frames for _, frames in engine.steps] == [1, 16, 4, 2, 1]


def test_a_live_frame_goes_first_and_bulk_steps_stay_short_while_it_is_connected():
    engine = Sums(bulk_frames=16)

    async def scenario(pool):
        bulk, live = pool.take(0), pool.take(0)
        await engine.hold(bulk)
        put(bulk, [1] * 9)
        put(live, [1])
        engine.may_step.set()
        await take(bulk, 10)

    run(scenario, engine)
    assert engine.steps[1:] == [([0, 1], 1), ([0], 4), ([0], 4)]


def test_the_device_is_asked_for_only_when_there_is_work():
    """A turn that is taken for nothing would wait for a neighbour's step, and delay its next."""
    turns = []

    async def main():
        batcher = Batcher()
        batcher.take_turn = lambda: contextlib.nullcontext(turns.append("taken"))
        seat = batcher.add("lm", Sums(), StepCosts(1e-4, 1e-5)).take(0)
        for frame in range(5):
            seat.put(frame)
            await take(seat, 1)
        seat.release()
        await batcher.call(batcher.stop)

    asyncio.run(asyncio.wait_for(main(), 60))
    assert len(turns) == 1 + 5 + 1  # the reset, the steps and the call


def test_pools_take_turns():
    flooded, other = Sums(), Sums()
    other.steps = flooded.steps

    async def scenario(flooded_pool, other_pool):
        flood, first, seat = flooded_pool.take(0), other_pool.take(0), other_pool.take(0)
        first.release()  # it only gave the other stream a slot number of its own
        await flooded.hold(flood)
        put(flood, [1] * 20)
        put(seat, [1])
        flooded.may_step.set()
        await take(flood, 21)

    run(scenario, flooded, other)
    assert flooded.steps[1] == ([1], 1)


@pytest.mark.parametrize("is_first_stage", [False, True])
def test_a_later_stage_waits_for_what_the_step_before_it_made(monkeypatch, is_first_stage):
    before, after = Sums(), Sums()
    monkeypatch.setattr(slot_pool, "_HAND_OVER", 30)
    monkeypatch.setattr(ready, "_LONGEST_BURST", 0)

    async def scenario(before_pool, after_pool):
        after_pool.admission.is_enforced, after_pool.admission.costs.fixed = False, 60
        after_pool.admission.follower = before_pool.admission if is_first_stage else None
        source, waiting, fed = before_pool.take(0), after_pool.take(0), after_pool.take(0)
        await before.hold(source)
        put(waiting, [1])
        before.may_step.set()
        await take(source, 1)
        await (take(waiting, 1) if is_first_stage else asyncio.sleep(0.05))
        put(fed, [1])
        await take(fed, 1)

    run(scenario, before, after)
    assert after.steps == ([([0], 1), ([1], 1)] if is_first_stage else [([0, 1], 1)])


def test_a_full_pool_is_busy_until_a_seat_is_released():
    async def scenario(pool):
        seats = [pool.take(0) for _ in range(2)]
        with pytest.raises(Busy, match="all 2 slots"):
            pool.take(0)
        seats[0].release()
        assert pool.take(0).slot == 0
        seats[0].release()  # a second release must not evict the slot's new holder
        assert pool.free == 0

    run(scenario, Sums(slots=2))


def test_a_slot_reused_during_a_step_starts_afresh():
    engine = Sums(slots=1)

    async def scenario(pool):
        old = pool.take(1000)
        await engine.hold(old)
        put(old, [500])
        old.release()
        new = pool.take(7)
        put(new, [1])
        new.finish()
        engine.may_step.set()
        assert [answer async for answer in new] == [8]

    run(scenario, engine)


def test_a_stream_that_never_reads_holds_nobody_up():
    async def scenario(pool):
        deaf, other = pool.take(0), pool.take(0)
        put(deaf, [1] * deaf.window)
        for total in range(1, 3 * MAX_UNANSWERED_FRAMES):
            other.put(1)
            assert await anext(other) == total
        assert engine.totals[deaf.slot] == MAX_UNANSWERED_FRAMES

    run(scenario, engine := Sums())


def test_a_failed_step_fails_its_streams_and_no_others():
    async def scenario(pool):
        doomed, other = pool.take(0), pool.take(0)
        doomed.put("not a number")
        with pytest.raises(Error, match="model step failed"):
            await anext(doomed)
        other.put(5)
        assert await anext(other) == 5

    run(scenario, Sums())


def test_streams_that_shared_a_failed_step_are_told_and_then_go_one_at_a_time():
    engine = Sums()

    async def scenario(pool):
        seats = [pool.take(0) for _ in range(2)]
        await engine.hold(seats[0])
        put(seats[0], ["not a number"])
        put(seats[1], [1])
        engine.may_step.set()
        with pytest.raises(Error) as failure:
            await anext(seats[1])
        assert failure.value.reason == "step-failed"
        for seat in seats:
            seat.release()

        ordinary, *suspects = pool.take(0), *(pool.take(0, suspect_after=0) for _ in range(2))
        await engine.hold(ordinary)
        engine.steps.clear()
        put(suspects[0], ["not a number"])
        put(suspects[1], [1] * 6)
        put(ordinary, [1] * 6)
        engine.may_step.set()
        with pytest.raises(Error) as failure:
            await anext(suspects[0])
        assert failure.value.reason is None
        assert await take(suspects[1], 6) == [1, 2, 3, 4, 5, 6]
        assert await take(ordinary, 7) == [0, 1, 2, 3, 4, 5, 6]
        assert [slots for slots, _ in engine.steps if 1 in slots] == [[1]]
        assert [slots for slots, _ in engine.steps if 2 in slots][:4] == [[2]] * 4

    run(scenario, engine)


def test_work_that_is_queued_among_frames_runs_between_steps_in_its_place():
    engine = Sums()

    async def scenario(pool):
        seat = pool.take(0)
        await engine.hold(seat)
        put(seat, [1])
        seat.prepare(lambda alone: engine.reset(seat.slot, 100) or True)
        put(seat, [2])
        engine.may_step.set()
        assert await take(seat, 3) == [0, 1, 102]

    run(scenario, engine)


@pytest.mark.parametrize("seed", range(5))
def test_streams_that_join_stall_and_leave_each_get_their_own_sums(seed):
    chance = random.Random(seed)

    async def caller(pool, lobby):
        async with lobby:
            total = chance.randrange(1000)
            seat = pool.take(total)
            for _ in range(chance.randrange(8)):
                frames = [chance.randrange(10) for _ in range(chance.choice([1, 1, 2, 30]))]
                put(seat, frames)
                if chance.random() < 0.15:
                    break  # leaves with frames in flight
                sums = [total := total + frame for frame in frames]
                assert await take(seat, len(frames)) == sums
                await asyncio.sleep(chance.choice([0, 0.002]))
            seat.release()

    async def scenario(pool):
        lobby = asyncio.Semaphore(pool.total)
        await asyncio.gather(*(caller(pool, lobby) for _ in range(60)))
        assert pool.free == pool.total

    run(scenario, Sums(slots=5, bulk_frames=16))


class Prepared(Sums):
    """A stream's option is also how many pieces its preparation takes."""

    def reset(self, slot, options):
        super().reset(slot, options)
        pieces = iter(range(options, 0, -1))

        def piece(alone):
            self.steps.append(f"piece of {slot}{' alone' * alone}")
            return next(pieces) == 1

        return piece if options else None


def test_a_preparation_alternates_with_live_steps_and_its_frames_wait():
    engine = Prepared()

    async def scenario(pool):
        live = pool.take(0)
        await engine.hold(live)
        joining, leaving = pool.take(2), pool.take(50)
        put(joining, [10])
        put(live, [1, 1, 1])
        leaving.release()
        engine.may_step.set()
        assert await take(joining, 1) == [12]
        assert await take(live, 4) == [0, 1, 2, 3]
        for seat in (live, joining):
            seat.release()
        put(alone := pool.take(1), [0])
        await take(alone, 1)

    run(scenario, engine)
    live, both, piece = ([0], 1), ([0, 1], 1), "piece of 1"
    assert engine.steps == [live, piece, live, piece, both, live, "piece of 0 alone", live]
