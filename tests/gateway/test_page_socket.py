"""The page's routes, without a browser."""

import io
import json

import numpy as np
import pytest
import requests
import soundfile
import soxr

from antiphon.audio.encoding import encode_samples
from antiphon_runtime.settings import DEMO_CLIP
from helpers import MOSHI, POCKET_TTS, gateway
from recordings import spoken
from wire import SAID, talk

PCM = soundfile.read(DEMO_CLIP, dtype="int16")[0].tobytes()


def call(url, query, *messages, **options):
    """Sends the messages, and gives the events and the audio that come back."""
    sent = [json.dumps(one) if isinstance(one, dict) else one for one in messages]
    received = talk(f"{url}/api/live?{query}", sent, **options)
    events = [json.loads(one) for one in received if isinstance(one, str)]
    return events, b"".join(one for one in received if isinstance(one, bytes))


def upload(url, data, name="a.flac"):
    answer = requests.post(f"{url}/api/recording", files={"file": (name, data)})
    return answer.status_code, list(map(json.loads, answer.text.splitlines()))


def words_in(events):
    return " ".join(word["text"] for event in events for word in event.get("heard", ()) if word)


def test_live_audio_is_answered_frame_by_frame(web):
    (ready, *frames, done), audio = call(web("demo-stt"), "rate=24000", {"voice": ""}, PCM, "end")
    assert (ready, done, audio) == ({"type": "ready"}, {"type": "done"}, b"")
    assert words_in(frames) == SAID
    (_, *frames, _), audio = call(web(MOSHI), "rate=24000", {"voice": ""}, PCM[: 5 * 3840], "end")
    assert [frame["index"] for frame in frames] == list(range(5))
    assert len(audio) == 5 * 3840


def test_a_telephone_recording_goes_by_its_name(web):
    audio = encode_samples(soxr.resample(spoken([5, 1]), 24_000, 8000), "alaw")
    assert words_in(upload(web("demo-stt"), audio, "a.alaw")[1]) == "five one"
    events, _ = call(web("demo-stt"), "", {"file_bytes": len(audio), "file_name": "a.alaw"}, audio)
    assert "/api/recording" in events[-1]["message"]


def test_a_damaged_recording_gives_its_words_and_a_warning(web):
    soundfile.write(file := io.BytesIO(), spoken([5, 1, 2, 3]), 24_000, format="FLAC")
    _, events = upload(web("demo-stt"), file.getvalue()[: len(file.getvalue()) * 2 // 3])
    assert words_in(events).startswith("five one")
    assert [event["type"] for event in events if event["type"] != "frame"] == [
        "ready",
        "warning",
        "done",
    ]


def test_a_call_can_end_after_the_reply(web):
    speech = encode_samples(spoken([5, 1], tail=0), "pcm16")
    events, _ = call(web("demo"), "rate=24000", {"voice": ""}, speech, "answer")
    assert "".join(event.get("text", "") for event in events).split() == ["five", "one"]


@pytest.mark.parametrize(
    ("messages", "phrase"),
    [
        ([b"audio"], "setup"),
        (["[" * 100_000], "setup"),
        ([{"unknown": 1}], "setup"),
        ([{"file_bytes": "1"}], "setup"),
        ([{"voice": "../voice.wav"}], "voice"),
        ([{"file_bytes": 10**9}], "50 MB"),
        ([{"file_bytes": -1}], "the file is empty"),
        ([{"file_bytes": 2}, b"three"], "size"),
        ([{"voice_bytes": 2}, "end"], "size"),
        ([{"file_bytes": 4}, b"text"], "the file is not audio"),
        ([{"text": "Hello."}], "speech"),
    ],
    ids=range(11),
)
def test_a_bad_setup_or_upload_is_refused(web, messages, phrase):
    error = call(web(MOSHI), "", *messages)[0][-1]
    assert error["type"] == "error" and phrase in error["message"]


def test_a_text_that_cannot_be_said_leaves_the_call_running(web):
    messages = [{"prompt": ""}, {"say": "x" * 5000}, {"say": 7}, PCM[:3840], "end"]
    kinds = [event["type"] for event in call(web(MOSHI), "", *messages)[0]]
    assert sorted(kinds) == ["done", "frame", "ready", "refused", "refused"]


def test_an_upload_that_is_too_long_is_refused_before_any_work(running):
    soundfile.write(file := io.BytesIO(), np.zeros(8000 * 600), 8000, format="FLAC")
    with gateway(running("demo-stt"), max_duration=2) as (url, _):
        status, (refusal,) = upload(url, file.getvalue())
    assert status == 413 and "it may last 2 s" in refusal["detail"]


def test_hanging_up_on_speech_frees_the_slots(web, running):
    events, _ = call(web(POCKET_TTS), "", {"text": "A long story. " * 3000}, until=bool)
    assert events == [{"type": "ready"}]
    running(POCKET_TTS).wait_until_empty()
