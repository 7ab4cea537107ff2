"""A call as an object: steered, watched and closed by itself, with telephone audio out."""

import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from antiphon import AsyncSession, Codec, InvalidInput, Session
from antiphon.audio.activity import ActivityDetector
from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import BlockReader
from antiphon.calls.forcing import TextForcer
from helpers import (
    FRAMES,
    GREEDY,
    MOSHI,
    POCKET_TTS,
    SPEECH,
    Feed,
    decibels,
    expected_tokens,
    gateway,
    serve,
    tokens_of,
    wait_until,
)

SILENCE = np.zeros(1920, np.float32)


class Live:
    """A call that hears one frame at a time."""

    def __init__(self, session, **options):
        self._feed = Feed()
        self.call = session.stream(self._feed, **options)

    def hear(self, frames):
        return [self._feed.put(frame) or next(self.call) for frame in frames]

    def said(self, frames):
        return "".join(chunk.text for chunk in self.hear([SILENCE] * frames))


def test_steering_one_call_leaves_the_sessions_others_alone(servers):
    with servers.session(**GREEDY) as session:
        told, muted, other = (Live(session) for _ in range(3))
        assert isinstance(told.call, Generator)
        assert len({told.call.id, muted.call.id, other.call.id}) == 3
        first = other.hear(FRAMES[:5])
        told.call.inject("the fox")
        muted.call.mute(True)
        assert told.said(12).startswith(" the fox")
        assert not muted.said(12)
        assert tokens_of(first + other.hear(FRAMES[5:])) == expected_tokens(MOSHI)


def test_an_injection_says_how_far_it_has_got_and_can_be_waited_for(servers):
    with servers.session(**GREEDY) as session, ThreadPoolExecutor() as pool:
        live = Live(session)
        first, second, third, last = (live.call.inject(f"the {n} dogs" * 2) for n in range(4))
        waiting = pool.submit(first.wait)
        assert (first.state, first.wait(0.01)) == ("waiting", "waiting")
        live.said(1)
        assert (first.state, second.state) == ("speaking", "waiting")
        second.cancel()
        while first.state == "speaking":
            live.said(1)
        assert waiting.result() == "spoken"
        first.cancel()
        live.said(5)
        assert [i.state for i in (first, second, third)] == ["spoken", "cancelled", "speaking"]
        live.call.close()
        assert (third.wait(), last.wait()) == ("cancelled", "cancelled")


def test_only_an_interruptible_text_yields_to_the_caller(servers):
    with servers.session(**GREEDY) as session:
        for interruptible in (True, False):
            live = Live(session)
            texts = [live.call.inject("the dog " * 30, interruptible=interruptible) for _ in "ab"]
            live.said(10)
            assert texts[0].state == "speaking"
            live.hear(FRAMES[:12])
            states = ["cancelled"] * 2 if interruptible else ["speaking", "waiting"]
            assert [text.state for text in texts] == states


@pytest.mark.parametrize("noise", [0, 0.003, 0.02])
def test_talking_is_told_from_steady_noise_and_from_clicks(noise):
    line = noise * np.random.default_rng(0).standard_normal((60, 1920), dtype=np.float32)
    line[20, -100:] += 0.9
    line[21, :100] += 0.9
    line[40:52] += FRAMES[:12] / np.abs(FRAMES).max()
    detector = ActivityDetector()
    talking = [detector.push(frame) for frame in line]
    assert not any(talking[:40])
    assert any(talking[40:52])


def test_preparing_a_text_never_holds_up_the_audio(servers, monkeypatch):
    may_answer, pace = threading.Event(), TextForcer._pace

    async def slow_pace(*arguments):
        await asyncio.to_thread(may_answer.wait)
        return await pace(*arguments)

    monkeypatch.setattr(TextForcer, "_pace", slow_pace)
    with servers.session(**GREEDY) as session:
        live = Live(session)
        live.said(2)
        injection = live.call.inject("the fox")
        try:
            live.said(30)
            assert injection.state == "waiting"
        finally:
            may_answer.set()
        assert "the fox" in live.said(25)


def test_closing_stops_a_reader_in_another_thread_and_later_steering_is_harmless(servers):
    call, chunks = servers.session().stream(Feed(FRAMES[0])), []
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(chunks.extend, call)
        wait_until(lambda: chunks)
        call.close()
        reader.result()
    servers.wait_until_empty()
    call.mute(True)
    call.close()
    assert (call.inject("too late").state, list(call)) == ("cancelled", [])
    orphan = servers.session().stream(SPEECH).inject("its call is dropped")
    assert orphan.state == "cancelled"


def test_the_asynchronous_session(servers):
    async def run():
        async with AsyncSession(servers.codec, servers.lm, **GREEDY) as session:
            call = session.stream(None, id="order-42")
            assert isinstance(call, AsyncGenerator)
            assert call.id == "order-42"
            injection = call.inject("the fox")

            async def read():
                return "".join([chunk.text async for chunk in call])

            reader = asyncio.create_task(read())
            assert await injection == "spoken"
            await call.close()
            assert (await reader).startswith(" the fox")
            assert not reader.cancelling()

    asyncio.run(run())


def test_a_given_id_is_in_every_line_of_every_log(capfd):
    with serve(MOSHI) as servers, gateway(servers) as (url, _):
        list(servers.session().stream(FRAMES[0], id="from-python"))
        curl = f"""import urllib.request as r
try: r.urlopen(r.Request("{url}/api/asr-streaming", b"x", {{"Antiphon-Call-Id": "from-http"}}))
except r.HTTPError as error: print(error.headers["Antiphon-Call-Id"])"""
        assert subprocess.check_output([sys.executable, "-c", curl], text=True) == "from-http\n"
        servers.wait_until_empty()
    lines = map(json.loads, capfd.readouterr().err.splitlines())
    logs = [line for line in lines if not line["message"].startswith(("Loading", "Serving"))]
    assert {(log["service"], log["call_id"]) for log in logs} == {
        ("codec", "from-python"),
        ("lm", "from-python"),
        ("gateway", "from-http"),
    }


@pytest.mark.parametrize(
    "options",
    [
        {"id": ""},
        {"id": "a b"},
        {"id": "a" * 65},
        {"id": 7},
        {"output_rate": 0},
        {"output_rate": 8001},
        {"output_rate": "8000"},
        {"output_encoding": "mp3"},
    ],
)
def test_a_wrong_option_is_refused(servers, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        servers.session().stream(SPEECH, **options)


@pytest.mark.parametrize(
    ("rate", "encoding", "floor"),
    [
        (None, "pcm16", 60),
        (8000, "pcm16", 45),
        (16_000, "pcm16", 45),
        (44_100, "pcm16", 45),
        (48_000, "pcm16", 45),
        (None, "mulaw", 30),
        (8000, "alaw", 30),
    ],
)
def test_output_is_80_ms_of_the_same_sound(rate, encoding, floor):
    output, tones = OutputFormat(rate, encoding), np.array([[220], [997], [3100]])
    rate = rate or (24_000 if encoding == "pcm16" else 8000)
    delay = 0 if rate == 24_000 else 32 / min(rate, 24_000)

    def sound(seconds):
        return 0.2 * np.sin(2 * np.pi * tones * seconds).sum(0)

    frames = sound(np.arange(24_000 * 2) / 24_000).astype(np.float32).reshape(-1, 1920)
    blocks = [BlockReader(encoding).read(output.convert(frame))[0] for frame in frames]
    assert {len(block) for block in blocks} == {rate * 0.08}
    expected = sound(np.arange(rate * 2) / rate - delay)
    assert decibels(np.concatenate(blocks)[1000:], expected[1000:]) > floor


def test_what_a_telephone_cannot_carry_is_not_folded_into_it():
    tone = np.sin(2 * np.pi * 4500 * np.arange(3840) / 24_000).astype(np.float32)
    output = OutputFormat(8000)
    _, second = (output.convert(frame) for frame in tone.reshape(2, -1))
    assert np.abs(np.frombuffer(second, "<i2")).max() < 10
    assert OutputFormat(None, "mulaw").convert(SILENCE) == b"\xff" * 640
    assert OutputFormat(None, "alaw").convert(SILENCE) == b"\xd5" * 640


def test_streams_and_speech_give_telephone_audio(servers, tts):
    phone = {"output_rate": 8000, "output_encoding": "mulaw"}
    voice = POCKET_TTS / "voice.safetensors"
    for chunks in (
        list(servers.session().stream(SPEECH, **phone)),
        list(tts.session(voice=voice).speak("Hello world.", **phone)),
    ):
        output = OutputFormat(8000, "mulaw")
        assert [chunk.data for chunk in chunks] == [output.convert(chunk.audio) for chunk in chunks]
        assert {len(chunk.data) for chunk in chunks} == {640}


@pytest.mark.parametrize("encoding", ["mulaw", "alaw"])
def test_telephone_audio_with_no_rate_is_at_8000_hz(servers, encoding):
    output = OutputFormat(None, encoding)
    data = b"".join(map(output.convert, FRAMES))
    assert len(list(servers.session().stream(data, encoding=encoding))) == len(FRAMES)
    assert len(Codec(servers.codec).encode(data, encoding=encoding)) == len(FRAMES)


FORKING = """
import multiprocessing, sys
import numpy as np
from antiphon import Error, Session
from antiphon import Codec

session = Session(*sys.argv[1:])

def talk():
    try:
        with session:
            print(len(list(session.stream(np.zeros(3840)))), flush=True)
    except Error as error:
        print(error, flush=True)

def in_a_fork():
    (child := multiprocessing.get_context("fork").Process(target=talk)).start()
    child.join()

in_a_fork()
next(call := session.stream(None))
in_a_fork()
print(next(call).index)
"""


def test_a_fork_works_before_the_first_call_and_afterwards_says_to_spawn(servers):
    command = [sys.executable, "-c", FORKING, servers.codec, servers.lm]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    before, after, parents = result.stdout.splitlines()
    assert (before, parents, result.returncode) == ("2", "1", 0)
    assert "spawn" in after
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda: Session(typo=1),
        lambda: Codec(typo=1),
        lambda: Session().speak("one", typo=1),
        lambda: next(Session().transcribe(SPEECH, typo=1)),
    ],
)
def test_an_unknown_keyword_is_refused(call):
    with pytest.raises(TypeError, match="unexpected keyword argument 'typo'"):
        call()
