"""Conversations through real services."""

import asyncio
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import torch
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor

import forking
from antiphon import AsyncSession, Busy, Codec, Error, Idle, InvalidInput, Session
from antiphon.calls.pipeline import MAX_FRAMES_IN_FLIGHT
from antiphon.transport.frame_stream import FrameStream
from helpers import (
    EXPECTED,
    FRAMES,
    GREEDY,
    MOSHI,
    SPEECH,
    SPEECH_FILE,
    Feed,
    RawStream,
    assert_matches_case,
    decibels,
    import_or_skip,
    serve,
    tokens_of,
    wait_until,
)
from random_models import write_moshi


def test_the_case_alone(servers):
    assert_matches_case(servers.session(**GREEDY).stream(SPEECH_FILE))


def test_the_case_through_the_async_session(servers):
    async def pieces():
        for piece in np.array_split(SPEECH, 17):
            yield piece

    async def talk():
        async with AsyncSession(servers.codec, servers.lm, **GREEDY) as session:
            return [chunk async for chunk in session.stream(pieces())]

    assert_matches_case(asyncio.run(talk()))


def test_the_text_is_that_of_the_tokens(servers):
    chunks = list(servers.session(**GREEDY).stream(SPEECH))
    tokenizer = SentencePieceProcessor(str(MOSHI / "tokenizer.model"))
    whole_pieces = [c for c in chunks if c.text_token > 3 and not tokenizer.is_byte(c.text_token)]
    assert whole_pieces
    for chunk in whole_pieces:
        assert chunk.text.endswith(tokenizer.id_to_piece(chunk.text_token).replace("▁", " "))


def test_the_codec_case_at_every_codebook_count(servers):
    expected, codec = load_file(MOSHI / "expected-codec.safetensors"), Codec(servers.codec)
    assert np.array_equal(codec.encode(SPEECH), EXPECTED["input_codes"])
    with ThreadPoolExecutor(4) as pool:
        for codes in pool.map(lambda count: codec.encode(SPEECH, count), range(1, 33)):
            assert np.array_equal(codes, expected["codes"][:, : codes.shape[1]])
        few, many, one = pool.map(
            codec.decode, [EXPECTED["output_codes"], expected["codes"], expected["codes"][:, :1]]
        )
    assert decibels(few, EXPECTED["output_pcm"]) > 60
    assert decibels(many, expected["pcm"]) > 60
    assert decibels(np.concatenate(list(codec.decode_stream(expected["codes"][:, :1]))), one) > 90


def slowly(frames, seed):
    chance = np.random.default_rng(seed)
    for frame in frames:
        time.sleep(chance.choice([0, 0, 0.002, 0.03]))
        yield frame


def test_the_case_among_callers_that_join_stall_cancel_and_send_nan(servers):
    done = threading.Event()

    def join_and_cancel():
        for count in itertools.cycle([1, 5, 2, 20]):
            call = servers.session(temperature=1.5).stream(SPEECH[::-1])
            assert len(list(itertools.islice(call, count))) == count
            call.close()
            if done.is_set():
                return

    def send_nan():
        while not done.is_set():
            with RawStream(servers, "Encode") as stream:
                stream.configure().send(frame={"index": 0, "pcm": FRAMES[3].tobytes()})
                stream.send(frame={"index": 1, "pcm": (FRAMES[3] * np.nan).tobytes()})
                assert stream.status()[0] == grpc.StatusCode.INVALID_ARGUMENT

    session = servers.session(**GREEDY)
    stalled = session.stream(feed := Feed(*FRAMES[:9]))
    before_stall = list(itertools.islice(stalled, 9))
    with ThreadPoolExecutor(5) as pool:
        nuisances = [pool.submit(job) for job in (join_and_cancel, send_nan)]
        try:
            for chunks in pool.map(lambda n: list(session.stream(slowly(FRAMES, n))), range(3)):
                assert_matches_case(chunks)
            feed.put(*FRAMES[9:])
            feed.end()
            assert_matches_case(before_stall + list(stalled))
        finally:
            done.set()
        for nuisance in nuisances:
            nuisance.result()


def test_a_reused_slot_gives_what_a_new_server_gives():
    with serve(MOSHI, slots=1) as servers:
        first = list(servers.session(seed=4).stream(SPEECH))
        list(servers.session(temperature=3, top_k=0).stream(np.tile(SPEECH[::-1], 2) * 4))
        again = list(servers.session(seed=4).stream(SPEECH))
        assert tokens_of(again) == tokens_of(first)
        assert decibels([c.audio for c in again], [c.audio for c in first]) > 100
        assert_matches_case(servers.session(**GREEDY).stream(SPEECH))


def test_a_seeded_caller_draws_the_same_in_any_slot_and_company(servers):
    def talk(seed, top_k):
        return tokens_of(servers.session(seed=seed, top_k=top_k).stream(slowly(FRAMES, top_k)))

    callers = [(7, 20), (8, 20), (7, 3), (None, 0), (None, 0)]
    alone = [talk(*caller) for caller in callers]
    assert len(set(map(tuple, alone))) == len(callers)
    with RawStream(servers, "Generate") as in_slot_0, ThreadPoolExecutor(5) as pool:
        in_slot_0.configure()
        together = list(pool.map(talk, *zip(*callers, strict=True)))
    assert together[:3] == alone[:3]


def test_each_option_reaches_its_own_stream(servers):
    def first_frames(**options):
        sessions = (servers.session(seed=seed, max_frames=1, **options) for seed in range(8))
        return [next(session.stream(SPEECH)) for session in sessions]

    assert_matches_case(servers.session(top_k=1, text_top_k=1, temperature=9).stream(SPEECH))
    greedy_text = first_frames(text_temperature=0, temperature=5)
    assert {chunk.text_token for chunk in greedy_text} == {EXPECTED["text_tokens"][0]}
    assert len({tuple(chunk.codes) for chunk in greedy_text}) == 8
    assert len({chunk.text_token for chunk in first_frames(text_temperature=5, top_k=1)}) > 3


def test_sampled_frequencies_match_the_references_top_k_softmax(servers):
    import_or_skip("moshi")
    from peers.references import load_checkpoint

    model = load_checkpoint(MOSHI).get_moshi(dtype=torch.float32)
    with torch.no_grad():
        best = model.forward_text(model._get_initial_token())[1].flatten().topk(6)
    expected, calls = (best.values / 1.3).softmax(0).numpy(), 400

    def first_token(seed):
        session = servers.session(seed=seed, text_temperature=1.3, text_top_k=6)
        (chunk,) = session.stream(FRAMES[0])
        return chunk.text_token

    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(first_token, range(calls)))
    seen = np.array([tokens.count(token) for token in best.indices.tolist()])
    assert seen.sum() == calls
    assert np.sum((seen - calls * expected) ** 2 / (calls * expected)) < 20.5  # chi-square, 0.1%


def test_max_frames_ends_the_call_without_waiting_for_more_input(servers):
    chunks = list(servers.session(max_frames=5, **GREEDY).stream(Feed(*FRAMES[:5])))
    assert [chunk.text_token for chunk in chunks] == EXPECTED["text_tokens"][:5].tolist()
    with RawStream(servers, "Generate") as stream:
        stream.configure(max_frames=2)
        for index in range(4):
            stream.send(frame={"index": index, "codes": [0] * 8})
        assert [response.frame.index for response in stream.call] == [0, 1]


def test_each_chunk_comes_as_soon_as_its_own_frame_is_in(servers):
    call, chunks = servers.session(**GREEDY).stream(feed := Feed()), []
    for frame in FRAMES:
        feed.put(frame[:1000], frame[1000:])
        chunks.append(next(call))
    feed.end()
    assert_matches_case(chunks + list(call))


def test_a_fast_source_is_read_no_further_than_the_window(servers):
    taken = []

    def endless():
        while True:
            taken.append(None)
            yield FRAMES[0]

    call = servers.session().stream(endless())
    for count in range(1, 100):
        next(call)
        assert len(taken) <= count + MAX_FRAMES_IN_FLIGHT
    wait_until(lambda: len(taken) > count + 1)  # and it does read ahead
    call.close()


def test_a_full_server_is_busy_until_a_caller_leaves(servers):
    calls = [servers.session().stream(Feed(FRAMES[0])) for _ in range(8)]
    for call in calls:
        next(call)
    with pytest.raises(Busy, match="all 8 slots are taken"):
        next(servers.session().stream(Feed()))
    with pytest.raises(Busy):
        Codec(servers.codec).encode(SPEECH)
    del calls[0]  # dropping a call is enough to end it
    wait_until(lambda: servers.taken_slots() == [7, 7, 7])
    assert_matches_case(servers.session(**GREEDY).stream(SPEECH))
    for call in calls:
        call.close()


def test_closing_a_session_ends_its_calls(servers):
    with servers.session() as session:
        next(call := session.stream(Feed(FRAMES[0])))
    servers.wait_until_empty()
    with pytest.raises(Error, match="session was closed"):
        next(call)


def test_a_source_that_fails_ends_its_call_with_its_own_error(servers):
    def broken():
        yield FRAMES[0]
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        list(servers.session().stream(broken()))
    with pytest.raises(InvalidInput, match="NaN"):
        list(servers.session().stream(Feed(FRAMES[0], FRAMES[1] * np.nan)))


def test_an_idle_caller_loses_its_slot_and_a_steady_one_does_not():
    with serve(MOSHI, slots=2, idle_timeout=2) as servers:
        idle = servers.session().stream(Feed(FRAMES[0]))
        next(idle)
        paced = (time.sleep(0.08) or frame for frame in FRAMES)
        assert_matches_case(servers.session(**GREEDY).stream(paced))
        servers.wait_until_empty()
        with pytest.raises(Idle, match="sent no frame for 2 s"):
            next(idle)
        # Read this slowly, a file's half window would last longer than the timeout.
        slow_reader = servers.session(**GREEDY).stream(SPEECH)
        assert_matches_case(time.sleep(0.2 * (chunk.index < 16)) or chunk for chunk in slow_reader)
        with RawStream(servers, "Generate") as never_configured:
            assert never_configured.status()[0] == grpc.StatusCode.DEADLINE_EXCEEDED
        with RawStream(servers, "Decode") as deaf:
            deaf.configure()
            for index in range(5000):
                deaf.send(frame={"index": index, "codes": [0] * 8})
            servers.wait_until_empty()


def test_an_idle_server_sleeps(servers):
    call = servers.session().stream(Feed(FRAMES[0]))
    next(call)  # a connected caller with nothing to say is idle too
    time.sleep(0.5)
    processes = [psutil.Process(process.pid) for process in servers.processes.values()]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(2)
    after = [sum(process.cpu_times()[:2]) for process in processes]
    call.close()
    assert max(np.subtract(after, before)) <= 0.03  # seconds; the clock ticks in hundredths


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_session_runs_its_own_services_at_a_lower_precision(tmp_path, precision):
    model = write_moshi(tmp_path)
    others = set(forking.started_by(os.getpid()))
    with Session(model=model, precision=precision, seed=1) as session:
        children = set(forking.started_by(os.getpid())) - others
        info, chunks = session.info(), list(session.stream(SPEECH))
        assert tokens_of(session.stream(SPEECH)) == tokens_of(chunks)
    assert (info.lm.precision, info.codec.precision) == (precision, "float32")
    assert len(chunks) == len(FRAMES)
    assert np.isfinite([chunk.audio for chunk in chunks]).all()
    assert len(children) == 2
    assert not any(child.is_running() for child in children)


def test_a_fault_in_a_streams_writer_ends_its_call(servers, monkeypatch):
    def write(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(FrameStream, "_write", write)
    with pytest.raises(ZeroDivisionError):
        next(servers.session().stream(SPEECH))


def test_cancelling_one_of_two_starts_leaves_the_other_its_services():
    async def run():
        session = AsyncSession(model=MOSHI, **GREEDY)
        cancelled, other = (asyncio.create_task(session.start()) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        await other
        async with session:
            return [chunk async for chunk in session.stream(SPEECH)]

    assert_matches_case(asyncio.run(run()))
