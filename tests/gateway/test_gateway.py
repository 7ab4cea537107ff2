"""The gateway's sockets, access rules and limits."""

import asyncio
import contextlib
import io
import json
from socket import SHUT_RDWR

import msgpack
import numpy as np
import pytest
import requests
import soundfile
import sphn

from antiphon_runtime.settings import DEMO_CLIP
from helpers import MOSHI, PERSONAPLEX, POCKET_TTS, RawStream, gateway, wait_until
from wire import SAID, clip, closing_of, connect, exchange, socket_status, talk, twilio_start

SOCKETS = [
    *("/api/chat", "/api/asr-streaming", "/api/live?rate=24000"),
    *("/v1/realtime", "/api/tts_streaming"),
]
LISTS = ["/api/model", "/v1/models", "/v1/models/demo-stt", "/v1/audio/models", "/v1/audio/voices"]
APPEND = json.dumps({"type": "input_audio_buffer.append", "audio": "A" * 5120})
POSTS = ["/api/asr-streaming", "/v1/audio/transcriptions", "/v1/audio/speech", "/tts"]


def as_ogg(frames, size):
    """One stream, cut anywhere."""
    writer = sphn.OpusStreamWriter(24_000)
    data = b"".join(writer.append_pcm(frame) for frame in frames)
    return [data[start : start + size] for start in range(0, len(data), size)]


def of_kind(kind, received):
    return [message[1:] for message in received if message[0] == kind]


def test_chat_serves_many_callers_and_a_disconnect_frees_the_slot(web, running):
    frames, query = (
        clip(),
        "text_temperature=0&audio_topk=5&pad_mult=0&text_seed=7&voice_prompt=NATF0.pt",
    )

    def is_done(received):
        return len(of_kind(1, received)) == len(frames) - 1

    async def callers():
        streams = (
            [b"\6", *(b"\1" + part for part in as_ogg(frames, size))] for size in (7, 500, 10**6)
        )
        return await asyncio.gather(
            *(exchange(f"{web('demo')}/api/chat?{query}", s, is_done) for s in streams)
        )

    for received in asyncio.run(callers()):
        assert received[0] == b"\0"
        assert b"".join(of_kind(2, received)).decode().strip() == SAID
        reader = sphn.OpusStreamReader(24_000)
        audio = np.concatenate([reader.append_bytes(page) for page in of_kind(1, received)])
        assert len(audio) == 1920 * (len(frames) - 1)
        assert np.abs(audio).max() > 0.1
    running("demo").wait_until_empty()


def test_chat_gives_personaplex_its_voice_prompt_and_seed(web):
    def text(query):
        messages = [b"\1" + part for part in as_ogg(clip()[:20], 4000)]
        received = talk(
            f"{web(PERSONAPLEX)}/api/chat?{query}", messages, lambda r: len(of_kind(1, r)) == 18
        )
        return b"".join(of_kind(2, received))

    usual = "seed=1&voice_prompt=NATF0.pt&text_prompt=Hi"
    assert text(usual) == text(f"{usual}&pad_mult=0&repetition_penalty=1")
    assert len(text(f"{usual}&text_topk=0&pad_mult=100")) < len(text(usual))
    assert (
        len(
            {
                text(q)
                for q in (usual, "seed=1&text_prompt=Hi", usual + "+there", usual.replace("1", "2"))
            }
        )
        == 4
    )


@pytest.mark.parametrize(
    ("model", "query", "messages", "phrase"),
    [
        (MOSHI, "", [b""], "known kind"),
        (MOSHI, "", ["text"], "binary"),
        (MOSHI, "", [b"\1not ogg at all"], "Ogg/Opus"),
        (MOSHI, "", [b"\1OggS" + bytes(200_000)], "Ogg/Opus"),
        (MOSHI, "text_topk=many", [], "whole number"),
        (MOSHI, "audio_temperature=nan", [], "finite"),
        (MOSHI, "repetition_penalty=0.5", [], "repetition_penalty must be from"),
        (MOSHI, "repetition_penalty_context=999", [], "repetition_penalty_context must be from"),
        (MOSHI, "guidance=2", [], "has no guidance"),
        (PERSONAPLEX, "voice_prompt=NOBODY.pt", [], "unknown voice"),
        (PERSONAPLEX, f"voice_prompt={PERSONAPLEX / 'voice.wav'}", [], "not a path"),
        (POCKET_TTS, "", [], "not a dialogue model"),
        (MOSHI, "voice_prompt=NATF2.pt", [], "takes no voice or prompt"),
        (MOSHI, "voice_prompt=NATF0.pt&text_prompt=Be+a+pirate", [], "takes no voice or prompt"),
    ],
    ids=range(14),
)
def test_chat_reports_errors_as_kind_5(web, model, query, messages, phrase):
    (error,) = of_kind(5, talk(f"{web(model)}/api/chat?{query}", messages))
    assert phrase in error.decode()


def asr(url, messages, last="Marker"):
    packed = [
        m if isinstance(m, bytes | str) else msgpack.packb(m, use_single_float=True)
        for m in messages
    ]
    received = talk(
        f"{url}/api/asr-streaming", packed, lambda r: msgpack.unpackb(r[-1])["type"] == last
    )
    return list(map(msgpack.unpackb, received))


@pytest.mark.parametrize("kind", ["Audio", "OggOpus"])
def test_asr_gives_words_steps_and_markers(web, kind):
    audio = [{"type": kind, "pcm": part.tolist()} for part in np.array_split(clip().ravel(), 7)]
    if kind == "OggOpus":
        audio = [{"type": kind, "data": part} for part in as_ogg(clip(), 3000)]
    restart = [{"type": "Audio", "pcm": [0] * 5000}, {"type": "Init"}]
    received = asr(web("demo-stt"), ["ignored", *restart, *audio, {"type": "Marker", "id": -9}])
    events = [message for message in received if message["type"] != "Step"]
    assert [m["type"] for m in events] == ["Ready", "Ready", *["Word", "EndWord"] * 5, "Marker"]
    assert " ".join(m["text"] for m in events if "text" in m) == SAID
    assert 0.1 < events[2]["start_time"] < events[3]["stop_time"] < 1.5
    assert events[-1]["id"] == -9
    assert {len(m["prs"]) for m in received if m["type"] == "Step"} == {4}


@pytest.mark.parametrize(
    "message",
    [
        *(b"\xc1", b"\xc0", [1], {"type": "Nope"}),
        {"type": "Audio", "pcm": [[1]]},
        {"type": "Audio", "pcm": [np.nan]},
        {"type": "Marker", "id": "x"},
        {"type": "OggOpus", "data": [300]},
    ],
)
def test_asr_reports_a_malformed_message(web, message):
    assert [m["type"] for m in asr(web("demo-stt"), [message])] == ["Ready", "Error"]


def test_asr_takes_a_whole_file(web):
    events = requests.post(f"{web('demo-stt')}/api/asr-streaming", DEMO_CLIP.read_bytes()).json()
    assert " ".join(event["text"] for event in events[::2]) == SAID
    assert {event["type"] for event in events[1::2]} == {"EndWord"}


def test_a_full_server_gets_each_protocols_own_error(web, running):
    with contextlib.ExitStack() as stack:
        for model, rpc in [("demo", "Generate"), ("demo-stt", "Generate"), (POCKET_TTS, "Speak")]:
            running(model).wait_until_empty()
            for _ in range(8):
                stack.enter_context(RawStream(running(model), rpc).configure())
        for model in ("demo", "demo-stt"):
            error = json.loads(talk(f"{web(model)}/v1/realtime", [APPEND])[-1])["error"]
            assert error["code"] == "rate_limit_exceeded"
        assert closing_of(f"{web('demo')}/twilio", twilio_start())[0] == 1013
        (error,) = talk(f"{web(POCKET_TTS)}/api/tts_streaming?format=PcmMessagePack")
        assert msgpack.unpackb(error) == {"type": "Error", "message": "no free channels"}
        assert b"is busy" in of_kind(5, talk(f"{web('demo')}/api/chat"))[0]
        assert asr(web("demo-stt"), []) == [{"type": "Error", "message": "no free channels"}]
        response = requests.post(
            f"{web('demo-stt')}/v1/audio/transcriptions", files={"file": DEMO_CLIP.read_bytes()}
        )
        assert (response.status_code, response.json()["error"]["code"]) == (
            429,
            "rate_limit_exceeded",
        )


def test_hanging_up_on_speech_frees_the_slot(web, running):
    with requests.post(
        f"{web(POCKET_TTS)}/tts", {"text": "A long story. " * 3000}, stream=True
    ) as response:
        next(parts := response.iter_content(100))  # kept, as dropping it would hang up
        assert running(POCKET_TTS).taken_slots() == [0, 1, 1]
        parts.close()
    wait_until(lambda: running(POCKET_TTS).taken_slots() == [0, 0, 0], seconds=10)


@pytest.mark.parametrize(
    ("model", "path", "messages"),
    [
        ("demo", "/v1/realtime", [APPEND]),
        ("demo-stt", "/v1/realtime", [APPEND]),
        ("demo", "/twilio", twilio_start()),
        (POCKET_TTS, "/api/tts_streaming", []),
    ],
    ids=range(4),
)
def test_a_lost_connection_or_too_large_a_message_frees_the_slots(
    web, running, model, path, messages
):
    async def vanish():
        async with connect(web(model) + path) as socket:
            for message in messages:
                await socket.send_str(message)
            await asyncio.to_thread(wait_until, lambda: running(model).taken_slots()[1])
            socket.get_extra_info("socket").shutdown(SHUT_RDWR)
            await asyncio.to_thread(wait_until, lambda: not any(running(model).taken_slots()), 20)

    asyncio.run(vanish())
    code, reason = closing_of(web(model) + path, [*messages, " " * (23 << 20)])
    assert code == 1009 and "it may have" in reason
    running(model).wait_until_empty()


def test_twilios_token_is_a_parameter_and_is_checked_before_a_slot_is_taken(running, capfd):
    with gateway(running("demo"), token="s3cret") as (url, _):
        with contextlib.ExitStack() as full:
            for _ in range(8):
                full.enter_context(RawStream(running("demo"), "Generate").configure())
            for parameters in ({}, {"token": "wrong"}):
                refusal = closing_of(f"{url}/twilio", twilio_start(**parameters))
                assert refusal == (1008, "the token is missing or wrong")
        running("demo").wait_until_empty()
        call = [*twilio_start(token="s3cret"), '{"event": "stop"}']
        assert closing_of(f"{url}/twilio", call) == (1000, "")
        assert socket_status(f"{url}/twilio", origin="https://evil.test") == 403
    assert "s3cret" not in capfd.readouterr().err


def test_tokens_origins_and_limits(running, capfd):
    flags = {
        "token": "s3cret",
        "allow_origin": "https://app.test",
        "max_upload": 0.5,
        "max_duration": 12,
    }
    with gateway(running("demo-stt"), **flags) as (url, process):
        key = {"Authorization": "Bearer s3cret"}
        for path in SOCKETS:
            address = url + path + ("&" if "?" in path else "?")
            assert socket_status(address) == socket_status(address + "auth_id=wrong") == 401
            assert (
                socket_status(address + "auth_id=s3cret", headers={"kyutai-api-key": "wrong"})
                == 401
            )
            assert socket_status(address + "auth_id=s3cret") == 101
            assert socket_status(address, headers={"kyutai-api-key": "s3cret"}) == 101
            origins = [
                url,
                "https://app.test",
                "https://app.test.evil.test",
                "null",
                "http://localhost:1",
            ]
            assert [socket_status(address, headers=key, origin=o) for o in origins] == [
                101,
                101,
                403,
                403,
                403,
            ]
            rebound = {"headers": key | {"Host": "evil.test"}, "origin": "http://evil.test"}
            assert socket_status(address, **rebound) == 403
        for token, status in [("s3cret", 101), ("wrong", 401)]:
            protocols = ["realtime", f"openai-insecure-api-key.{token}"]
            assert socket_status(f"{url}/v1/realtime", protocols=protocols) == status
        for path in LISTS:
            assert [requests.get(url + path, headers=h).status_code for h in ({}, key)] == [
                401,
                200,
            ]
        assert requests.get(f"{url}/api/build_info").status_code == 200, "Unmute sends no key here"
        for path in POSTS:
            assert requests.post(f"{url}{path}?auth_id=s3cret").status_code == 401
            assert (
                requests.post(url + path, headers=key | {"Origin": "https://evil.test"}).status_code
                == 403
            )
            assert requests.post(url + path, bytes(600_000), headers=key).status_code == 413
            for kind in (
                "application/json",
                "multipart/form-data",
                "multipart/form-data; boundary=x",
            ):
                response = requests.post(url + path, b"{", headers=key | {"Content-Type": kind})
                lacks_a_field = (path, kind) == ("/tts", "application/json")
                assert response.status_code == (422 if lacks_a_field else 400)
        assert (
            requests.post(url + POSTS[0], iter([bytes(300_000)] * 2), headers=key).status_code
            == 413
        )
        soundfile.write(silence := io.BytesIO(), np.zeros(8000 * 600), 8000, format="FLAC")
        too_long = requests.post(url + POSTS[0], silence.getvalue(), headers=key)
        assert (too_long.status_code, "12 s" in too_long.text) == (413, True)
        assert requests.get(url).status_code == 200, "the page asks for the token itself"
        process.terminate()
        assert process.wait(20) == 0
    logs = capfd.readouterr().err
    assert "s3cret" not in logs and "Traceback" not in logs
    assert any(
        json.loads(line).get("status") == 401 for line in logs.splitlines() if line[:1] == "{"
    )
