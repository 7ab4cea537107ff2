"""Bulk work: what counts as it, how it yields steps, and how it queues for slots."""

import asyncio
import io

import numpy as np
import pytest

from antiphon import AsyncSession, Busy, InvalidInput, Unavailable
from antiphon.calls.bulk import priority_of, priority_of_text
from antiphon.transport.priority import Priority
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.serving import bulk_queue
from antiphon_runtime.serving.bulk_queue import BulkQueue
from helpers import FRAMES, SPEECH, SPEECH_FILE
from simulation import ENGINES, Clock, Replica


def simulate(monkeypatch, engine, callers, files, seconds=20):
    """The delays of callers who send in real time, and how many frames each file got."""
    replica = Replica(Clock(monkeypatch), engine, bulk_frames=16 if "codec" in engine else 1)
    files = [replica.rush() for _ in range(files)]
    callers = [replica.call() for _ in range(callers)]
    replica.run(seconds)
    return [d for caller in callers for d in caller.delays], [len(f.answered) for f in files]


@pytest.mark.parametrize("callers", [1, 3])
@pytest.mark.parametrize("engine", ENGINES)
def test_files_barely_slow_live_callers_and_none_starves(monkeypatch, engine, callers):
    alone, _ = simulate(monkeypatch, engine, callers, files=0)
    beside, done = simulate(monkeypatch, engine, callers, files=24)
    assert np.median(beside) < 1.5 * np.median(alone)
    assert min(done) > 0
    assert max(done) <= 1.2 * min(done) + 16, "they take turns"


def test_files_use_the_gaps_between_live_frames_and_the_whole_device_without_them(monkeypatch):
    _, alone = simulate(monkeypatch, "a tiny model", 0, files=24, seconds=3)
    assert sum(alone) > 0.95 * 3 * 24 / (0.002 + 24 * 0.0002)
    _, beside = simulate(monkeypatch, "a tiny model", 1, files=24, seconds=3)
    assert sum(beside) > 0.25 * sum(alone)


def test_files_share_live_steps_where_rows_cost_little(monkeypatch):
    delays, done = simulate(monkeypatch, "an LM on a GPU", 8, files=24)
    assert min(done) > len(delays) / 8


def test_one_slow_step_does_not_keep_steps_small():
    costs = StepCosts(0.002, 0.0005)
    costs.record(2, 0, seconds=1.0, now=0)
    assert costs.frames_within(0.01) == 15


def test_bulk_streams_leave_slots_free_and_take_turns_in_a_bounded_queue(monkeypatch):
    monkeypatch.setattr(bulk_queue, "MAX_QUEUED", 3)
    monkeypatch.setattr(bulk_queue, "_PATIENCE", 0)
    pool, refusals = Replica(Clock(monkeypatch), "a tiny model", slots=32).pool, []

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


def test_one_teams_files_do_not_starve_anothers(monkeypatch):
    monkeypatch.setattr(bulk_queue, "MAX_QUEUED", 20)
    pool, served = Replica(Clock(monkeypatch), "a tiny model", slots=2).pool, []

    async def transcribe(queue, team):
        await queue.wait(team=team)
        lease = pool.take(None, priority=Priority.BULK)
        served.append(team)
        await asyncio.sleep(0.001)
        lease.release()

    async def run():
        queue = BulkQueue(pool, None, bool)
        await asyncio.gather(*(transcribe(queue, team) for team in "a" * 21 + "bbb"))

    asyncio.run(run())
    assert "".join(served) == "aababab" + "a" * 17


def test_only_what_is_all_there_is_bulk():
    recorded = [SPEECH, SPEECH_FILE, str(SPEECH_FILE), io.BytesIO(), b"ab", list(FRAMES)]
    assert {priority_of(audio) for audio in recorded} == {Priority.BULK}
    assert {priority_of(audio) for audio in (None, iter(FRAMES), io.RawIOBase())} == {Priority.LIVE}
    assert priority_of(SPEECH, is_dialogue=True) is Priority.LOW
    assert priority_of(SPEECH, bulk=False) is Priority.LIVE
    assert priority_of(iter(FRAMES), bulk=True) is Priority.BULK
    texts = [("Hello.", None), (iter(["word " * 99]), None), ("word " * 99, False)]
    assert {priority_of_text(*text) for text in texts} == {Priority.LIVE}
    assert priority_of_text("word " * 99, None) is Priority.BULK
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
