"""The example's agent on every protocol, and what the gateway does around any agent."""

import asyncio
import base64
import hmac
import json
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import numpy as np
import pytest
import soundfile
from websockets import ConnectionClosed

from callers import digits_in, quiet, spoken
from helpers import ROOT, antiphon, assert_fails, gateway, serve, wait_until
from realtime_client import session, transcript_of
from shop import shop
from twilio_caller import dial
from wire import socket_status, words_in

FIRST, SECOND = "five nine two six five", "eight two eight one eight"
# What each caller says, and must hear. The third asks again while its lookup is running.
CALLS = [
    ([spoken("three one four"), quiet(6)], FIRST),
    ([spoken("two seven one"), quiet(6)], SECOND),
    ([spoken("nine"), quiet(1.2), spoken("two seven one"), quiet(7)], SECOND),
    ([spoken("six"), quiet(6)], ""),
]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway") / "calls"


@pytest.fixture(scope="module")
def url(cascade, chat, records):
    flags = {"twilio_auth_token": "twilio-secret", "twilio_api": chat.url, "record": records}
    with gateway(cascade, agent=f"{ROOT}/tests/support/shop.py:shop", **flags) as (url, _):
        yield url


def signed(url, key=b"twilio-secret", **headers):
    digest = hmac.digest(key, f"wss{url[4:]}/twilio".encode(), "sha1")
    return {"X-Twilio-Signature": base64.b64encode(digest).decode()} | headers


def in_python(cascade, line, fails):
    chunks = cascade.session().run_agent(shop, line.ravel(), output_encoding="mulaw")
    return b"".join(chunk.data for chunk in chunks)


def on_twilio(url, line, fails):
    async def call():
        async with dial(url, signed(url)) as caller:
            await caller.say(line)
            assert await caller.listen_until("close" if fails else "mark") == (
                1011 if fails else None
            )
        return caller.played

    return asyncio.run(call())


def on_realtime(url, line, fails):
    with session(url) as client:
        client.update(spoken={"format": {"type": "audio/pcmu"}})
        client.append(line)
        last = client.until("response.done", "error")
        if not fails:
            return client.audio(last.response)
        assert last.error.type == "server_error" and "database" not in last.error.message
        with pytest.raises(ConnectionClosed):
            client.until("nothing")
    return b""


@pytest.mark.parametrize("call", [in_python, on_twilio, on_realtime])
def test_several_callers_each_get_their_own_latest_answer(call, cascade, url, running):
    def hear(sounds, answer):
        audio = call(cascade if call is in_python else url, np.concatenate(sounds), not answer)
        return words_in(audio + b"\xff", "mulaw", running("demo-stt"))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(hear, *zip(*CALLS, strict=True))) == [answer for _, answer in CALLS]
    running("demo-tts").wait_until_empty()
    running("demo-stt").wait_until_empty()


def test_twilio_is_told_to_clear_what_was_talked_over_and_the_call_is_recorded(
    url, records, running
):
    async def call():
        headers = signed(url, **{"Antiphon-Call-Id": "kept"})
        async with dial(url, headers, greeting="seven two " * 20) as caller:
            await caller.say(np.concatenate([quiet(1.6), spoken("two seven one"), quiet(6)]))
            await caller.listen_until("clear")
            while not words_in(caller.played, "mulaw", running("demo-stt")).endswith(SECOND):
                await caller.listen_until("mark")

    asyncio.run(call())
    (transcript,) = wait_until(
        lambda: [p for p in records.glob("*-kept-*.json") if p.stat().st_size]
    )
    record, audio = json.loads(transcript.read_text()), transcript.with_suffix(".wav")
    assert (record["format"], record["version"], record["id"]) == ("antiphon.call", 1, "kept")
    greeting, question, answer = record["turns"]
    assert greeting["interrupted"] and greeting["text"] in ("seven two", "seven two seven")
    assert (question["speaker"], question["text"], answer["text"]) == (
        "caller",
        "two seven one",
        SECOND,
    )
    sides = np.pad(soundfile.read(audio)[0].T, [(0, 0), (9600, 0)])
    left, right = (digits_in(side, running("demo-stt")) for side in sides)
    assert left == question["text"]
    assert re.fullmatch(rf"{greeting['text']}( \w+)? {SECOND}", right), "a word may be cut"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (records, transcript, audio)]
    assert modes == [0o700, 0o600, 0o600]


def test_a_key_transfers_the_call_through_twilios_api(url, chat):
    async def call():
        async with dial(url, signed(url)) as caller:
            await caller.send("dtmf", track="inbound_track", digit="0")
            assert await caller.listen_until("close") == 1000

    asyncio.run(call())
    request = chat.requests[-1]
    assert request.path == "/2010-04-01/Accounts/AC1/Calls/CA1.json"
    assert parse_qs(request.body) == {"Twiml": ["<Response><Dial>+15555550100</Dial></Response>"]}
    assert base64.b64decode(request.headers["Authorization"][6:]) == b"AC1:twilio-secret"


def test_an_agent_that_returns_hangs_up_once_it_has_been_heard(url, running):
    async def call():
        async with dial(url, signed(url), goodbye="four two", token="any") as caller:
            assert await caller.listen_until("close") == 1000
        return caller

    caller = asyncio.run(call())
    assert caller.events[-1] == "mark"
    assert words_in(caller.played, "mulaw", running("demo-stt")) == "four two"
    with session(url, goodbye="four two", auth_id="any") as client:
        assert transcript_of(client.until("response.done").response) == "four two"
        with pytest.raises(ConnectionClosed, match="1000"):
            client.until("nothing")


def test_an_agent_takes_a_typed_turn_and_a_pushed_one_on_realtime(url):
    typed = {"role": "user", "content": [{"type": "input_text", "text": "seven"}]}
    with session(url) as client:
        client.update(heard={"turn_detection": None})
        client.send("response.create", response={"input": [typed]})
        assert transcript_of(client.until("response.done").response) == "zero"
        client.append(spoken("one"))
        client.send("input_audio_buffer.commit")
        client.send("response.create", response={"metadata": {"asked": "yes"}})
        response = client.until("response.done").response
        assert (transcript_of(response), response.metadata) == ("zero", {"asked": "yes"})
        assert "chat model" in client.update(tools=[{"name": "look_up"}]).error.message


def test_twilios_signature_is_checked(url):
    offers = [signed(url), signed(url, b"another"), signed("http://elsewhere"), {}]
    assert [socket_status(f"{url}/twilio", headers=h) for h in offers] == [101, 403, 403, 403]


def test_a_normal_hang_up_is_logged_as_one(running, capfd):
    async def call(url):
        async with dial(url) as caller:
            await caller.say(quiet(1))
            await caller.listen_until("media")

    with serve("demo", metrics_port=0) as services, gateway(services) as (url, _):
        asyncio.run(call(url))
        services.wait_until_empty()
        assert services.metric("lm", 'streams_total{rpc="Generate",status="OK"}') == 1
    log = capfd.readouterr().err
    assert '"status": 101' in log and "CANCELLED" not in log


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--agent", "absent:shop"], "No module named 'absent'"),
        (["--agent", "shop"], "MODULE:FUNCTION"),
        (["--agent", "a:b", "--chat-url", "http://localhost"], "not both"),
        (["--chat-model", "tiny"], "go with --chat-url"),
        (["--chat-url", "localhost:8000"], "must be a URL"),
        (["--record", "/dev/null/calls"], "cannot record"),
    ],
    ids=range(6),
)
def test_a_wrong_flag_stops_the_gateway_at_once(flags, phrase):
    assert_fails(antiphon("gateway", "--port", 0, *flags), phrase)


def test_an_agent_needs_the_gateway():
    assert_fails(antiphon("serve", "--model", "demo", "--agent", "a:b"), "add --web")
