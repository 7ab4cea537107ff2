"""Calls outlive their servers: real processes are killed, stopped and drained under them."""

import asyncio
import contextlib
import itertools
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from antiphon import AsyncSession, Marker, Session, Unavailable
from antiphon.transport.resumable import ResumableStream
from helpers import (
    FRAMES,
    GREEDY,
    HIBIKI,
    MOSHI,
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH,
    STT_PREFIX,
    Feed,
    assert_matches_case,
    assert_same,
    free_port,
    serve,
    wait_until,
)
from relay import Relay

LONG = np.tile(FRAMES, (3, 1))  # far longer than the history that these models need


@pytest.mark.parametrize(
    "death", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda s: s.name
)
def test_either_service_may_die_hang_or_drain_in_mid_call(servers, death):
    expected = list(servers.session(**GREEDY).stream(LONG.ravel()))
    with serve(MOSHI) as doomed, Relay(servers.codec) as codec, Relay(servers.lm) as lm:
        codec.refuses = lm.refuses = True  # so that the call starts on the doomed pair
        session = Session(f"{doomed.codec},{codec.address}", f"{doomed.lm},{lm.address}", **GREEDY)
        call = session.stream(feed := Feed(*LONG[:20]))
        chunks = list(itertools.islice(call, 15))
        codec.refuses = lm.refuses = False
        for name, (start, end) in {"lm": (20, 90), "codec": (90, len(LONG))}.items():
            feed.put(*LONG[start:end])
            doomed.processes[name].send_signal(death)
            if death == signal.SIGTERM:
                assert doomed.processes[name].wait(25) == 0, "it left before the limit of 30 s"
            chunks += itertools.islice(call, end - len(chunks))
            doomed.processes[name].kill()
        feed.end()
        assert_same([*chunks, *call], expected)


def test_a_rolling_restart_under_32_callers(running):
    addresses = {name: [f"127.0.0.1:{free_port()}" for _ in range(3)] for name in ("codec", "lm")}
    session = Session(*map(",".join, addresses.values()), **GREEDY)
    expected = list(running(MOSHI).session(**GREEDY).stream(SPEECH))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(32) as pool:

        def start(number):
            ports = {
                f"{name}_port": found[number].split(":")[1] for name, found in addresses.items()
            }
            return stack.enter_context(serve(MOSHI, slots=32, metrics_port=0, **ports))

        def advance(first, end):
            for feed in feeds:
                feed.put(*FRAMES[first:end])
            list(
                pool.map(
                    lambda n: heard[n].extend(itertools.islice(calls[n], end - first)), range(32)
                )
            )

        pairs, feeds, heard = (
            [start(0), start(1)],
            [Feed() for _ in range(32)],
            [[] for _ in range(32)],
        )
        calls = [session.stream(feed) for feed in feeds]
        advance(0, 10)
        assert all(12 <= pair.metric("lm", "slots_in_use") <= 20 for pair in pairs), (
            "an even spread"
        )
        newest = start(2)
        for pair, frames in zip(pairs, [(10, 25), (25, len(FRAMES))], strict=True):
            for process in pair.processes.values():
                process.terminate()
            advance(*frames)
            assert [process.wait(25) for process in pair.processes.values()] == [0, 0]
        assert newest.metric("lm", "resumes_total") == 32
        session.close()
    for chunks in heard:
        assert_same(chunks, expected)


@pytest.fixture
def broken(running, monkeypatch):
    """Runs a call whose connections are all cut after these results, and the same call unbroken."""
    moves, find_another = [], ResumableStream._find_another

    async def counted(link):
        moves.append(stream := await find_another(link))
        return stream

    monkeypatch.setattr(ResumableStream, "_find_another", counted)

    def run(model, call, cuts, **options):
        servers, results = running(model), []
        with Relay(servers.codec) as codec, Relay(servers.lm) as lm:
            for result in call(Session(codec.address, lm.address, **options)):
                results.append(result)
                if len(results) in cuts:
                    codec.cut(), lm.cut()
        assert len(moves) >= len(cuts)
        expected = list(call(servers.session(**options)))
        servers.wait_until_empty()
        return results, expected

    return run


def test_the_random_stream_and_injected_text_carry_over(broken):
    def call(session):
        (steered := session.stream(LONG.ravel())).inject("héllo wörld " * 8)
        return steered

    assert_same(*broken(MOSHI, call, [1, 2, 9, 30, 31, 60, 80], seed=5))


def test_a_persona_carries_over(broken):
    options = {"voice": PERSONAPLEX / "voice.wav", "prompt": "Be kind.", "seed": 1}
    assert_same(*broken(PERSONAPLEX, lambda s: s.stream(LONG.ravel()), [3, 70], **options))


def test_a_translation_and_its_tail_carry_over(broken):
    assert_same(*broken(HIBIKI, lambda s: s.stream(SPEECH), [1, 20, 44], seed=2, max_frames=100))


def test_guidance_and_the_repetition_penalty_carry_over(broken):
    options = {"guidance": 3, "repetition_penalty": 2, "pad_mult": 1, "max_frames": 42}
    assert_same(*broken(HIBIKI, lambda s: s.stream(SPEECH), [2, 9], seed=2, **options))


def test_one_way_generation_carries_over(broken):
    assert_same(*broken(MOSHI, lambda s: s.stream(None), [5, 50], seed=3, max_frames=120))


def test_words_and_markers_carry_over(broken):
    pieces = [SPEECH, Marker(1), SPEECH, Marker(2, flush=True), SPEECH]
    events, expected = broken(STT_PREFIX, lambda s: s.transcribe(pieces), [1, 3, 6])
    assert events == expected
    assert len(events) > 10


def test_speech_carries_over_within_and_between_pieces(broken):
    text = "Hello world, the quick brown fox. ... A dog! " * 8
    options = {"voice": POCKET_TTS / "voice.wav", "seed": 4}
    assert_same(*broken(POCKET_TTS, lambda s: s.speak(text), [2, 11, 40, 75], **options))


def test_with_no_replica_left_the_wait_is_bounded_and_another_model_is_no_replica(servers, stt):
    with Relay(servers.lm) as own, Relay(stt.lm) as other:
        other.refuses = True
        session = Session(servers.codec, f"{own.address},{other.address}", resume_timeout=2)
        next(call := session.stream(Feed(FRAMES[0])))
        own.refuses, other.refuses = True, False
        own.cut()
        with pytest.raises(Unavailable, match=r"no replica took the call over.*another model"):
            next(call)


def test_a_name_is_resolved_for_each_call_to_all_its_addresses(servers, monkeypatch):
    resolve, port, hosts = socket.getaddrinfo, free_port(), ["127.0.0.2"]

    def headless(host, *arguments, **options):
        names = hosts if host == "lm.test" else [host]
        return [entry for name in names for entry in resolve(name, *arguments, **options)]

    async def four_calls():
        async with AsyncSession(servers.codec, f"lm.test:{port}") as session:
            calls = [session.stream(Feed(FRAMES[0])) for _ in range(4)]
            for call in calls:
                await anext(call)
            wait_until(lambda: [pod.taken_slots()[1] for pod in (servers, other)] == [2, 2])

    monkeypatch.setattr(socket, "getaddrinfo", headless)
    with (
        serve(MOSHI, only=("lm",), slots=8) as other,
        Relay(servers.lm, "127.0.0.2", port),
        Relay(other.lm, "127.0.0.3", port),
    ):
        other.codec = servers.codec
        assert_matches_case(Session(servers.codec, f"lm.test:{port}", **GREEDY).stream(SPEECH))
        hosts += ["127.0.0.3", "127.0.0.4"]  # the last is down
        asyncio.run(four_calls())
