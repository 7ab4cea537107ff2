"""A replica whose device breaks gets out of the way, and a call that breaks steps is found out."""

import contextlib
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from antiphon import Error, Session
from antiphon_codec.families.mimi.engines import DecoderEngine
from antiphon_lm.families.moshi.engine import LmEngine
from antiphon_lm.families.pocket.engine import TtsEngine
from faulty import faulty, patched_command, step_fault
from helpers import (
    FRAMES,
    GREEDY,
    MOSHI,
    POCKET_TTS,
    SPEECH,
    Feed,
    RawStream,
    assert_matches_case,
    decibels,
    wait_until,
)

# No ordinary call forces its text and not its codes, so an injection is the poison.
POISON = "any(row[0].forced[0] >= 0 > row[0].forced[1] for row in frames)"


def logs_of(capfd):
    return [json.loads(line) for line in capfd.readouterr().err.splitlines() if line[:1] == "{"]


@pytest.mark.parametrize(("service", "engine"), [("lm", LmEngine), ("codec", DecoderEngine)])
def test_no_call_fails_when_one_of_two_replicas_breaks(servers, service, engine):
    program = step_fault(engine, "next(steps) == 3 and 'sticky'")
    with faulty(service, MOSHI, program) as pod, ThreadPoolExecutor(8) as pool:
        addresses = {"codec": servers.codec, "lm": servers.lm}
        addresses[service] += f",{getattr(pod, service)}"
        session = Session(**addresses, **GREEDY)
        for chunks in pool.map(lambda _: list(session.stream(SPEECH)), range(8)):
            assert_matches_case(chunks)
        assert pod.processes[service].wait(30) == 1


def test_speech_goes_on_after_its_replica_breaks(tts):
    def audio(lm):
        session = Session(tts.codec, lm, voice=POCKET_TTS / "voice.wav", seed=1)
        return [chunk.audio for chunk in session.speak("Hello world. The quick brown fox.")]

    program = step_fault(TtsEngine, "next(steps) == 6 and 'sticky'")
    with faulty("lm", POCKET_TTS, program) as pod, ThreadPoolExecutor(4) as pool:
        expected = audio(tts.lm)
        for result in pool.map(audio, [f"{tts.lm},{pod.lm}"] * 4):
            assert decibels(result, expected) > 60
        assert pod.processes["lm"].wait(30) == 1


@pytest.mark.parametrize(("fault", "replicas", "lost"), [("'sticky'", 3, 2), ("1", 1, 0)])
def test_a_call_that_breaks_steps_ends_alone(running, fault, replicas, lost):
    servers, program = running(MOSHI), step_fault(LmEngine, f"{POISON} and {fault}")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        pods = list(
            pool.map(lambda _: stack.enter_context(faulty("lm", MOSHI, program)), range(replicas))
        )
        lm = ",".join(pod.lm for pod in pods)
        others, poisoned = (Session(servers.codec, lm, **GREEDY) for _ in range(2))
        feeds = [Feed(FRAMES[0]) for _ in range(7)]
        calls = [others.stream(feed) for feed in feeds[1:]]
        firsts = [next(call) for call in calls]
        next(poison := poisoned.stream(feeds[0]))
        poison.inject("poison " * 20)
        for feed in feeds:
            feed.put(*FRAMES[1:])
            feed.end()
        rests = pool.map(list, calls)
        with pytest.raises(Error, match="model step failed") as failure:
            list(poison)
        assert type(failure.value) is Error
        for first, rest in zip(firsts, rests, strict=True):
            assert_matches_case([first, *rest])
        assert_matches_case(others.stream(SPEECH))
        wait_until(lambda: sum(pod.processes["lm"].poll() == 1 for pod in pods) == lost)
        alive = [pod for pod in pods if pod.processes["lm"].poll() is None]
        assert [pod.get("lm", "/readyz")[0] for pod in alive] == [200] * (replicas - lost)


def test_a_servers_own_exception_is_internal_and_each_refusal_is_logged(servers, capfd):
    program = "from antiphon_lm.text import TextDecoder\nTextDecoder.push = lambda *_: 1 / 0"
    with faulty("lm", MOSHI, program, "--token=secret") as pod:
        internal = 'streams_total{rpc="Generate",status="INTERNAL"}'
        assert f"antiphon_{internal} 0.0" in pod.get("lm", "/metrics")[1]
        with pytest.raises(Error, match=r"the server failed \(ZeroDivisionError\)"):
            list(Session(servers.codec, pod.lm, token="secret").stream(SPEECH))
        with pytest.raises(Error, match="takes no voice"):
            list(Session(servers.codec, pod.lm, token="secret", voice="anna").stream(SPEECH))
        with RawStream(pod, "Generate") as stranger:
            stranger.status()
        wait_until(lambda: pod.metric("lm", "streams_total") == 2)
        assert f"antiphon_{internal} 1.0" in pod.get("lm", "/metrics")[1]
    logs = logs_of(capfd)
    assert any("ZeroDivisionError" in log.get("trace", "") for log in logs)
    errors = {log["status"]: log["message"] for log in logs if "refused" in log["message"]}
    assert "takes no voice" in errors["INVALID_ARGUMENT"]
    assert "token is missing" in errors["UNAUTHENTICATED"]


def test_the_gateways_own_exception_is_a_500_and_each_refusal_is_logged(servers, capfd):
    program = "from antiphon import AsyncSession\nAsyncSession.info = lambda *_: 1 / 0"
    with patched_command(program, "gateway", "--port=0", *servers.flags) as (_, found):
        for route, status in {"/api/model": 500, "/api/chat": 400}.items():
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.urlopen(found["address"] + route)
    ended = [log for log in logs_of(capfd) if "refused" in log["message"]]
    assert [log["status"] for log in ended] == [500, 400]
    assert "ZeroDivisionError" in ended[0]["message"]
