"""Who is admitted, and whether they stay on time: the real scheduler, on a simulated clock."""

import asyncio
import contextlib
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from antiphon import Busy
from antiphon.security import Security
from antiphon.transport import servers
from antiphon.transport.discovery import Discovery
from antiphon.transport.priority import Priority
from antiphon.transport.replicas import Replicas
from antiphon.transport.servers import Server
from antiphon.transport.services import LM
from antiphon.v1.lm_pb2 import LmServiceGetInfoResponse
from antiphon_runtime.scheduling.admission import Admission
from antiphon_runtime.scheduling.budget import Claim, Neighbour, TimeBudget
from antiphon_runtime.scheduling.costs import StepCosts
from simulation import ENGINES, Clock, Replica

DEVICES = ["a codec on a CPU", "an LM on a CPU", "an LM on a GPU"]


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def fill(replica, every=0.0, **options):
    """Callers come until one is refused."""
    callers = []
    with contextlib.suppress(Busy):
        while True:
            callers.append(replica.call(**options))
            replica.run(every)
    return callers


def share_late(callers):
    return np.mean(np.concatenate([caller.delays for caller in callers]) > 0.16)


@pytest.mark.parametrize("every", [0, 0.03])
@pytest.mark.parametrize("engine", DEVICES)
def test_those_admitted_stay_on_time_with_full_windows_and_nearly_all_fit(clock, engine, every):
    callers = fill(replica := Replica(clock, engine), every)
    replica.run(8)
    fixed, *per_stream = ENGINES[engine]
    most = int((0.08 - fixed) / sum(per_stream))
    assert share_late(callers) < 0.01
    assert 0.75 * most <= len(callers) <= most
    assert replica.pool.load > 0.9


def test_a_slow_host_takes_fewer_until_it_recovers(clock):
    usual = (replica := Replica(clock, "a codec on a CPU")).pool.room
    replica.slowdown, first = 2, replica.call()
    replica.run(20)
    callers = [first, *fill(replica)]
    replica.run(8)
    assert len(callers) < usual / 2 and share_late(callers) < 0.01
    replica.slowdown = 1
    replica.run(20)
    assert len(callers) + replica.pool.room >= usual - 1


def test_fast_steps_do_not_correct_away_the_cost_of_carrying_frames():
    costs = StepCosts(0.004, 0.002, serving=0.001)
    for step in range(5000):
        costs.record(4, 0, 0.006, now=step)
    assert costs.per_stream == pytest.approx(0.002 / 2 + 0.001)


def test_an_idle_server_takes_one_caller_and_says_that_it_is_too_slow(clock, caplog):
    (replica := Replica(clock, "an LM on a CPU")).pool.admission.costs.fixed = 0.2
    assert replica.pool.room == len(fill(replica)) == 1
    assert "may not keep up" in caplog.text


def test_a_resumed_call_gets_in_where_a_new_one_does_not(clock):
    new = fill(replica := Replica(clock, "an LM on a GPU"))
    resumed = fill(replica, is_resumed=True)
    assert 0 < len(resumed) < len(new) / 3
    assert replica.pool.load > 1


def test_a_given_slot_count_is_kept(clock):
    (replica := Replica(clock, "an LM on a CPU", slots=20)).pool.admission.is_enforced = False
    assert replica.pool.room == len(fill(replica)) == 20


def test_prompts_keep_nobody_waiting_too_long(clock):
    replica, chunks = Replica(clock, "an LM on a CPU"), iter(range(20))

    def prefill(_alone):
        clock.now += 0.05
        return next(chunks) == 19

    callers, newcomer = [replica.call(), replica.call()], replica.call(prefill)
    replica.paced.remove(newcomer)
    replica.run(5)
    assert share_late(callers) == 0 and newcomer.lease.is_prepared


def test_neighbours_and_the_codec_streams_that_a_call_brings_are_counted(clock):
    alone, beside = (Replica(clock, "an LM on a GPU") for _ in range(2))
    beside.traffic.budget.neighbours = [Neighbour([Claim("encode", 0, 0.005, 0.001)])]
    assert beside.pool.room == alone.pool.room
    beside.pool.admission.needs = ["encode"]
    assert len(fill(beside)) == pytest.approx((0.076 - 0.017) / (1.15 * 0.00145), abs=3)


def test_a_burst_of_encoders_leaves_time_for_their_decoders(clock):
    budget = TimeBudget()
    encode, decode = (Admission(name, StepCosts(0.005, 0.004), budget) for name in "ed")
    encode.follower = decode
    with pytest.raises(Busy):
        while True:
            encode.admit(1, is_resumed=False)
    for _ in range(encode.streams):
        decode.admit(1, is_resumed=False)
    assert decode.streams == 7


@pytest.mark.parametrize("engine", DEVICES)
def test_senders_with_no_pacing_yield_to_a_real_caller(clock, engine):
    delays = []
    for senders in (0, 4):
        replica = Replica(clock, engine, bulk_frames=16 if "codec" in engine else 1)
        rushing = [replica.rush(Priority.LIVE) for _ in range(senders)]
        replica.run(3)
        caller = replica.call()
        replica.run(8)
        delays.append(np.median(caller.delays))
    assert delays[1] < 1.5 * delays[0]
    assert min(sender.answered[-1] for sender in rushing) > replica.now - 1, "none starves"
    assert replica.pool.admission.streams == 1, "nor do they keep real callers out"


@pytest.mark.parametrize("engine", DEVICES)
def test_a_short_text_beside_long_ones_starts_soon_and_has_no_gap(clock, engine):
    firsts = []
    for others in (0, 32):
        replica = Replica(clock, engine)
        long = [replica.rush(is_speech=True) for _ in range(others)]
        replica.run(3)
        start, short = replica.now, replica.rush(Priority.LIVE, is_speech=True)
        replica.run(5)
        heard = np.array(short.answered)
        assert (heard <= heard[0] + 0.08 * np.arange(len(heard))).all()
        firsts.append(heard[0] - start)
    assert firsts[1] < 3 * firsts[0]
    assert all(text.answered for text in long)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_caller_who_catches_up_after_a_break_is_not_taken_for_a_file(clock, is_resumed):
    caller = (replica := Replica(clock, "an LM on a CPU")).call(is_resumed=is_resumed)
    if not is_resumed:
        caller.due += 5
        replica.run(5)
    for _ in range(60):
        caller.lease.put(replica.now)
    assert not caller.lease.is_bulk
    replica.run(10)
    assert caller.delays[-1] < 0.08


def test_files_get_the_time_that_live_calls_leave(clock):
    replica = Replica(clock, "a codec on a CPU", bulk_frames=16)
    callers, file = [replica.call() for _ in range(replica.pool.room - 2)], replica.rush()
    replica.run(10)
    assert share_late(callers) == 0
    assert len(file.answered) > 10 * 12.5


class SeenReplica(Server):
    """A client's view of a simulated replica."""

    is_known = _is_connected = True

    def __init__(self, replica):
        super().__init__(LM, "lm:1", "lm:1", Security())
        self.replica, self.callers = replica, []
        self._multiplexers[Priority.LIVE] = SimpleNamespace(streams=self.callers)

    async def _call(self, *_):
        return LmServiceGetInfoResponse(slots={"room": self.replica.pool.room})


class Client(Replicas):
    def __init__(self, replicas):
        self.servers = [SeenReplica(replica) for replica in replicas]

    async def discover(self):
        return Discovery(self.servers, {}, afresh=False)

    async def call(self, is_resumed=False):
        async def start(server):
            server.callers.append(caller := server.replica.call(is_resumed=is_resumed))
            return caller

        return await self.connect(start)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_busy_replica_is_asked_for_its_room_only_if_there_is_a_choice(monkeypatch, replicas):
    monkeypatch.setattr(servers, "_QUIET", 0)
    asked = set()

    class InUse(Server):
        _shared, streams = {}, 1

        def refresh(self):
            asked.add(self.target)

    async def main():
        for port in range(replicas):
            InUse.shared(LM, "lm:1", f"lm:{port}", Security()).heard_at = math.inf
        for _ in range(5):
            await asyncio.sleep(0)

    asyncio.run(main())
    assert asked == ({"lm:0", "lm:1"} if replicas > 1 else set())


def test_a_thousand_callers_stay_on_time_through_a_rollout_of_twenty_replicas(clock):
    replicas = [Replica(clock, "an LM on a GPU", slots=64) for _ in range(20)]
    clients, callers = [Client(replicas) for _ in range(8)], []

    async def pass_time():
        for replica in replicas:
            replica.run(0.2)
        await asyncio.gather(*(s.refresh() for client in clients for s in client.servers))

    async def roll_out():
        for _ in range(4):
            await pass_time()
            callers.extend([await random.choice(clients).call() for _ in range(250)])
        for _ in range(20):
            replicas.append(Replica(clock, "an LM on a GPU", slots=64))
            del replicas[0]
            for client in clients:
                client.servers.append(SeenReplica(replicas[-1]))
                await client.servers[-1].refresh()
                callers.extend([await client.call(True) for _ in client.servers.pop(0).callers])
            await pass_time()

    asyncio.run(roll_out())
    counts = [len(replica.paced) for replica in replicas]
    assert sum(counts) == 1000 and min(counts) > 30
    assert share_late(callers) < 0.01
