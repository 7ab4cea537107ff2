"""Many calls' streams in one RPC."""

import asyncio
import itertools
import random
from collections import defaultdict

import grpc
import pytest

from antiphon import AsyncSession
from antiphon.v1 import codec_pb2, common_pb2
from antiphon.v1.multiplex_pb2 import MultiplexRequest
from antiphon.v1.multiplex_pb2_grpc import MultiplexServiceStub
from antiphon.wire.outbox import MAX_MESSAGE_BYTES, PartOutbox
from helpers import FRAMES, GREEDY, MOSHI, Feed, RawStream, assert_matches_case, wait_until

CANCELLED, INVALID, BUSY = 1, 3, 8
CONFIG = codec_pb2.EncodeRequest(config={}).SerializeToString()


def opening(stream, rpc="Encode", request=CONFIG):
    return {"stream": stream, "open": {"rpc": rpc, "request": request}}


def audio(stream, index, pcm=None):
    frame = common_pb2.AudioFrame(index=index, pcm=pcm or FRAMES[index % 9].tobytes())
    return {"stream": stream, "frame": frame.SerializeToString()}


class RawMultiplex:
    def __init__(self, channel):
        self.requests, self._parts = Feed(), defaultdict(list)
        self.call = MultiplexServiceStub(channel).Multiplex(iter(self.requests), timeout=60)

    def send(self, *parts):
        self.requests.put(MultiplexRequest(parts=parts))

    def next(self, stream):
        while not self._parts[stream]:
            for part in next(self.call).parts:
                self._parts[part.stream] += [part] * (not part.HasField("notice"))
        return self._parts[stream].pop(0)

    def open(self, stream):
        self.send(opening(stream))
        return self.next(stream).accepted.window

    def end_of(self, stream):
        return next(p.end for p in map(self.next, itertools.repeat(stream)) if p.HasField("end"))


@pytest.fixture
def shared(servers):
    with grpc.insecure_channel(servers.codec) as channel:
        yield (raw := RawMultiplex(channel))
        raw.call.cancel()
        raw.requests.end()


def test_a_broken_stream_ends_alone(shared):
    assert shared.open(0) == 64
    indices = itertools.count()
    for stream, (opens, parts, phrase) in enumerate(
        [
            (True, lambda n: [audio(n, 1)], "frame 0 was due"),
            (True, lambda n: [audio(n, 0, b"short")], "5 bytes"),
            (True, lambda n: [{"stream": n, "frame": b"\xff"}], "not valid protobuf"),
            (True, lambda n: [opening(n)], "opened twice"),
            (False, lambda n: [opening(n), audio(n, 0)], "wait for `accepted`"),
            (False, lambda n: [opening(n, request=b"\xff")], "not valid protobuf"),
            (False, lambda n: [opening(n, request=b"")], "configuration"),
            (False, lambda n: [opening(n, "GetInfo")], "only Encode and Decode"),
        ],
        start=1,
    ):
        assert not opens or shared.open(stream)
        shared.send(*parts(stream), audio(0, index := next(indices)))
        end = shared.end_of(stream)
        assert (end.code, phrase in end.message) == (INVALID, True), end.message
        assert common_pb2.CodeFrame.FromString(shared.next(0).frame).index == index
    shared.send(audio(1, 0), {"stream": 99, "cancel": {}}, {"stream": 0, "finish": {}})
    shared.requests.end()
    assert shared.next(0).end.code == 0
    assert list(shared.call) == []


def test_a_stream_that_overruns_its_window_is_ended(shared):
    request = codec_pb2.DecodeRequest(config={}).SerializeToString()
    shared.send(opening(0, "Decode", request))
    window = shared.next(0).accepted.window
    frames = (common_pb2.CodeFrame(index=n, codes=[0] * 8) for n in range(window + 1))
    shared.send(*({"stream": 0, "frame": frame.SerializeToString()} for frame in frames))
    assert "sent ahead" in shared.end_of(0).message


def test_a_stream_on_its_own_rpc_may_send_far_ahead(servers):
    with RawStream(servers, "Decode") as stream:
        stream.send(config={})
        for index in range(200):
            stream.send(frame={"index": index, "codes": [0] * 8})
        assert [frame.index for frame in stream.end()] == list(range(200))


def test_each_stream_has_its_own_slot(shared, servers):
    assert all(shared.open(stream) for stream in range(8))
    shared.send(opening(8))
    assert shared.end_of(8).code == BUSY
    shared.send({"stream": 3, "cancel": {}})
    wait_until(lambda: servers.taken_slots() == [7, 0, 0])
    assert shared.open(9)


def test_a_cancellation_is_confirmed_once_the_slot_is_free(shared, servers):
    assert shared.open(0)
    shared.send(*({"stream": stream, "cancel": {"confirm": True}} for stream in (0, 7)))
    assert shared.end_of(0).code == shared.end_of(7).code == CANCELLED
    assert servers.taken_slots() == [0, 0, 0]


@pytest.mark.parametrize("closes", ["call", "session"])
def test_closing_returns_once_the_slots_are_free(running, closes):
    servers = running(MOSHI)

    async def run():
        for _ in range(6):
            session = AsyncSession(servers.codec, servers.lm)
            calls = [session.stream(itertools.cycle(FRAMES)) for _ in range(8)]
            await asyncio.gather(*map(anext, calls))
            await asyncio.gather(
                *(one.close() for one in (calls if closes == "call" else [session]))
            )

    asyncio.run(run())
    assert servers.taken_slots() == [0, 0, 0]


def test_a_close_that_is_cancelled_at_once_still_frees_the_slots(servers):
    async def run():
        async with AsyncSession(servers.codec, servers.lm) as session:
            borrowed = session.with_options()
            await anext(call := borrowed.stream(itertools.cycle(FRAMES)))
            closing = asyncio.create_task(borrowed.close())
            await asyncio.sleep(0)
            closing.cancel()
            await asyncio.to_thread(wait_until, lambda: servers.taken_slots() == [0, 0, 0], 10)
            await call.close()

    asyncio.run(run())


def test_an_event_loop_leaves_nothing_of_grpc_to_the_next(servers, caplog):
    async def run():
        async for _ in AsyncSession(servers.codec, servers.lm).stream(FRAMES[0]):
            pass

    for _ in range(25):
        asyncio.run(run())
    assert "Event loop is closed" not in caplog.text


def test_a_stalled_call_holds_no_other_up(servers):
    async def hear(call):
        return [chunk async for chunk in call]

    async def run():
        async with AsyncSession(servers.codec, servers.lm, **GREEDY) as session:
            await anext(unread := session.stream(itertools.cycle(FRAMES)))
            calls = await asyncio.gather(*(hear(session.stream(iter(FRAMES))) for _ in range(4)))
            await unread.close()
            return calls

    for chunks in asyncio.run(run()):
        assert_matches_case(chunks)


@pytest.mark.parametrize("seed", range(5))
def test_messages_are_bounded_and_streams_keep_their_order_and_take_turns(seed):
    chance, outbox, sent = random.Random(seed), PartOutbox(MultiplexRequest), defaultdict(list)
    for stream in chance.choices(range(6), weights=[50, 9, 5, 1, 1, 1], k=300):
        sent[stream].append(chance.randbytes(chance.choice([0, 20, 7700])))
        outbox.put(stream, sent[stream][-1])
    parts = []
    while outbox.size:
        message = outbox.take()
        assert message.ByteSize() <= MAX_MESSAGE_BYTES
        parts += message.parts
    assert {part.stream for part in parts[: len(sent)]} == set(sent)
    for stream, frames in sent.items():
        assert [part.frame for part in parts if part.stream == stream] == frames
