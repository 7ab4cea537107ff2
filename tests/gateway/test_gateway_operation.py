"""The gateway as it is deployed: among several models, behind a proxy, and when things fail."""

import asyncio
import contextlib
import json
import ssl
import subprocess
from socket import create_connection

import aiohttp
import msgpack
import openai
import pytest
import requests
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer, make_mocked_request

from antiphon import InvalidInput
from antiphon_gateway import sockets
from antiphon_gateway.access import AccessPolicy
from antiphon_gateway.errors import Forbidden, for_caller
from antiphon_gateway.intake import INTAKE, Intake
from antiphon_gateway.outcomes import Outcome, outcome
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.settings import DEMO_CLIP
from helpers import PERSONAPLEX, ROOT, Servers, free_port, gateway, needs, wait_until
from relay import Relay
from wire import SAID, clip, connect, digits_alone, joined, talk


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0)


def test_models_and_voices_are_listed(everything, web):
    models = client_of(everything).models
    listed = [openai.types.Model.model_validate(model.to_dict()) for model in models.list()]
    assert [(model.id, model.kind) for model in listed] == [
        ("demo", "dialogue"),
        ("demo-stt", "speech_to_text"),
        ("pocket-tts", "text_to_speech"),
    ]
    assert models.retrieve("demo-stt").id == "demo-stt"
    with pytest.raises(openai.NotFoundError, match="no model is named"):
        models.retrieve("kyutai/absent")
    speakers = requests.get(f"{everything}/v1/audio/models").json()["models"]
    assert [model["id"] for model in speakers] == ["pocket-tts"]
    voices = requests.get(f"{everything}/v1/audio/voices").json()["voices"]
    assert {"id": "voice", "name": "voice", "model": "pocket-tts"} in voices
    personas = requests.get(f"{web(PERSONAPLEX)}/v1/audio/voices").json()["voices"]
    assert "NATF0" in [voice["id"] for voice in personas]


def test_a_requests_model_chooses_and_an_unknown_name_goes_by_kind(everything, rivals):
    def transcribe(url, model):
        return client_of(url).audio.transcriptions.create(model=model, file=DEMO_CLIP).text

    assert transcribe(everything, "whisper-1") == transcribe(rivals, "demo-stt") == SAID
    assert transcribe(rivals, "stt-vad") != SAID
    with pytest.raises(openai.BadRequestError, match="several models can transcribe"):
        transcribe(rivals, "whisper-1")
    with pytest.raises(openai.BadRequestError, match="no model named 'demo' can transcribe"):
        transcribe(everything, "demo")
    speech = client_of(everything).audio.speech.create
    assert speech(model="tts-1", voice="alloy", input="Hello.").content[:3] == b"ID3"


@pytest.mark.parametrize("was_seen", [False, True])
def test_a_model_that_is_down_is_no_unknown_name(running, stt, was_seen):
    demo = running("demo-stt")
    with (
        Relay(stt.lm) as relay,
        gateway(joined(demo, Servers(stt.codec, relay.address, {}, {}))) as (url, _),
    ):
        transcribe = client_of(url).audio.transcriptions.create
        if was_seen:
            assert transcribe(model="stt-vad", file=DEMO_CLIP).text != SAID
        relay.refuses = True
        relay.cut()
        with pytest.raises(openai.InternalServerError, match="unavailable"):
            transcribe(model="stt-vad", file=DEMO_CLIP)
        assert requests.get(f"{url}/v1/models/stt-vad").status_code == 503
        assert "unavailable" in talk(f"{url}/v1/realtime?model=stt-vad")[-1]
        assert (
            transcribe(model="demo-stt" if was_seen else "whisper-1", file=DEMO_CLIP).text == SAID
        )


def test_a_prompt_that_no_model_takes_is_refused(everything):
    audio = client_of(everything).audio
    with pytest.raises(openai.BadRequestError, match="no `prompt`"):
        audio.transcriptions.create(model="whisper-1", file=DEMO_CLIP, prompt="Digits.")
    with pytest.raises(openai.BadRequestError, match="no `instructions`"):
        audio.speech.create(model="tts-1", voice="alloy", input="Hi.", instructions="Whisper.")


def test_an_unknown_route_under_v1_has_openais_error_form(everything):
    for path, status in [("/v1/chat/completions", 404), ("/v1", 404), ("/v1/audio/speech", 405)]:
        response = requests.get(everything + path)
        assert response.status_code == status
        assert response.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("host", "origin", "is_allowed"),
    [
        ("voice.test:443", "https://voice.test", True),
        ("VOICE.test", "https://voice.test:443", True),
        ("voice.test:8443", "https://voice.test:8443", True),
        ("localhost:80", "http://localhost", True),
        ("[0:0:0:0:0:0:0:1]:8998", "http://[::1]:8998", True),
        ("gateway", "https://app.test", True),
        ("gateway", "https://xn--bcher-kva.test", True),
        ("gateway", "http://app.test", False),
        ("gateway", "https://app.test:444", False),
        ("voice.test:443", "https://voice.test:8443", False),
        ("voice.test:80", "https://voice.test", False),
        ("voice.test", "http://voice.test", False),  # may have been rebound to loopback
        ("voice.test", "https://voice.test:port", False),
        ("null", "null", False),
    ],
)
def test_origins_are_compared_by_their_meaning(host, origin, is_allowed):
    policy = AccessPolicy(GatewaySettings(origins=("HTTPS://App.test:443/", "https://bücher.test")))
    with contextlib.nullcontext() if is_allowed else pytest.raises(Forbidden):
        policy.check_origin(make_mocked_request("GET", "/", {"Host": host, "Origin": origin}))


@needs("nginx")
def test_the_documented_nginx_set_up_carries_sockets_uploads_and_origins(web, tmp_path):
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert("voice.test")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    server = (ROOT / "docs" / "gateway.md").read_text().split("```nginx")[1].split("```")[0]
    for documented, ours in [
        ("listen 443", f"listen 127.0.0.1:{port}"),
        ("http://127.0.0.1:8998", web("demo-stt")),
        ("/etc/tls/voice.crt", "pem"),
        ("/etc/tls/voice.key", "pem"),
    ]:
        assert documented in server
        server = server.replace(documented, ours)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {}"
        f"http {{ access_log off; {paths} {server} }}"
    )
    authority.configure_trust(trust := ssl.create_default_context())
    url, tls = f"https://127.0.0.1:{port}", {"ssl": trust, "server_hostname": "voice.test"}

    def is_listening():
        with contextlib.suppress(OSError), create_connection(("127.0.0.1", port)):
            return True

    async def call():
        page = {"Host": "voice.test:443", "Origin": "https://voice.test"}
        async with connect(f"{url}/api/asr-streaming", headers=page, **tls) as socket:
            assert msgpack.unpackb(await socket.receive_bytes()) == {"type": "Ready"}
        async with aiohttp.ClientSession() as http:
            for origin, status in [("https://voice.test", 200), ("https://other.test", 403)]:
                headers, data = page | {"Origin": origin}, DEMO_CLIP.read_bytes()
                response = await http.post(
                    f"{url}/api/asr-streaming", data=data, headers=headers, **tls
                )
                assert response.status == status

    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(is_listening)
            asyncio.run(call())
        finally:
            nginx.terminate()


def test_addresses_and_flags_go_to_the_log_and_not_to_callers(capfd, web):
    address = f"127.0.0.1:{free_port()}"
    with gateway(Servers(address, address, {}, {})) as (url, _):
        down = requests.get(f"{url}/v1/models", headers={"Antiphon-Call-Id": "mine"})
        told = [
            down.text,
            requests.post(f"{url}/tts", {"text": "Hello."}).text,
            requests.get(f"{url}/api/model", headers={"Origin": "https://other.test"}).text,
            requests.post(f"{web('demo-stt')}/api/asr-streaming", b"not audio").text,
            str(talk(f"{url}/api/chat")),
            str(talk(f"{url}/api/asr-streaming")),
            str(talk(f"{web(PERSONAPLEX)}/api/chat?voice_prompt=nobody")),
        ]
    assert (down.status_code, "call mine" in down.text) == (503, True)
    assert "unknown voice" in told[-1]
    for text in told:
        assert not any(part in text for part in ("127.0.0.1", "--", "antiphon ", "ANTIPHON")), text
    logs = [json.loads(line) for line in capfd.readouterr().err.splitlines() if line[:1] == "{"]
    assert any(log.get("call_id") == "mine" and address in log["message"] for log in logs)


@pytest.mark.parametrize(
    ("private", "public"),
    [
        (
            "the LM service at [::1]:50052: unknown voice 'x'; give one",
            "unknown voice 'x'; give one",
        ),
        ("the codec service at codec.ns.svc:1 refused a message", "refused a message"),
        ("a.wav is not audio. Pass it as bytes, or with --raw", "a.wav is not audio"),
        ("the file is not a voice; make one with `antiphon clone`", "the file is not a voice"),
        (
            "m is not a text-to-speech model; serve kyutai/pocket-tts",
            "m is not a text-to-speech model",
        ),
    ],
)
def test_a_callers_own_mistake_keeps_its_words(private, public):
    assert str(for_caller(InvalidInput(private))) == public


def test_a_transcription_outlasts_a_hold_without_its_slot_and_loses_no_word(impatient):
    url, stt, _ = impatient

    async def call():
        received = []

        async def say(*messages):
            for message in messages:
                await socket.send_bytes(msgpack.packb(message))

        async def read_until(condition):
            while not condition():
                received.append(msgpack.unpackb(await socket.receive_bytes()))

        async with connect(f"{url}/api/asr-streaming") as socket:
            await say({"type": "Audio", "pcm": digits_alone().ravel().tolist()})
            await read_until(lambda: sum(m["type"] == "EndWord" for m in received) == 5)
            await asyncio.to_thread(stt.wait_until_empty)
            await say(
                {"type": "Audio", "pcm": clip().ravel().tolist()}, {"type": "Marker", "id": 1}
            )
            await read_until(lambda: received[-1]["type"] == "Marker")
        return received

    received = asyncio.run(call())
    words = [message for message in received if message["type"] == "Word"]
    assert " ".join(word["text"] for word in words) == f"{SAID} {SAID}"
    gap = words[5]["start_time"] - words[0]["start_time"]
    assert gap == pytest.approx(0.08 * len(digits_alone()), abs=0.1)
    steps = [message["step_idx"] for message in received if message["type"] == "Step"]
    assert steps == list(range(len(steps)))
    assert [message["type"] for message in received].count("Ready") == 1


def test_a_quiet_conversation_is_not_closed_as_a_failure_of_ours(impatient):
    async def call():
        async with connect(f"{impatient[0]}/api/chat") as socket:
            return [message.data async for message in socket], socket.close_code

    (_, error), code = asyncio.run(call())
    assert (error.startswith(b"\5nothing came for too long"), code) == (True, 1008)


def test_sockets_are_pinged_and_only_one_that_never_answers_is_dropped(monkeypatch):
    monkeypatch.setattr(sockets, "PING_EVERY", 0.02)

    async def echo(request):
        async def serve():
            async for message in socket.messages():
                await socket.send_str(message)

        outcome.set(Outcome())
        return await (socket := sockets.Socket()).run(request, serve)

    async def call(answers):
        (app := web.Application()).router.add_get("/", echo)
        app[INTAKE] = Intake()
        pings = 0
        async with TestServer(app) as server, connect(server.make_url("/"), autoping=False) as ws:
            while pings < 20 and (await ws.receive()).type == aiohttp.WSMsgType.PING:
                pings += 1
                if answers:
                    await ws.pong()
        return pings

    assert (asyncio.run(call(answers=True)), asyncio.run(call(answers=False))) == (20, 6)
