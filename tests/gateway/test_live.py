"""`/v1/live/sessions`, through the `openai` package's own client, whose types check every event."""

import base64
import contextlib
import json

import numpy as np
import openai
import pytest
import soxr
from openai.types.live import ServerEvent
from pydantic import TypeAdapter

import realtime_client
from antiphon.audio.encoding import encode_samples
from callers import digits_in, quiet, spoken
from wire import talk


class Client(realtime_client.Client):
    schema = TypeAdapter(ServerEvent)

    def speak(self, *sounds, rate=24_000, encoding="pcm16"):
        data = encode_samples(soxr.resample(np.concatenate(sounds).ravel(), 24_000, rate), encoding)
        self.send("session.input_audio.append", audio=base64.b64encode(data).decode())

    def text(self, side):
        return "".join(
            event.delta for event in self.all(f"session.{side}_transcript.delta")
        ).split()

    def hear(self, words):
        while self.text("output") != words.split():
            self.until("session.output_transcript.delta")


@contextlib.contextmanager
def live(url, **session):
    client = openai.OpenAI(websocket_base_url=f"ws{url[4:]}/v1", api_key="any")
    with client.live.connect() as connection:
        caller = Client(connection)
        caller.send("session.start", session={"model": "gpt-live-1"} | session, event_id="start")
        assert caller.until("session.started").client_event_id == "start"
        yield caller


@pytest.mark.parametrize(
    ("model", "format", "rate", "encoding"),
    [("gpt-live-1", "audio/pcm", 16_000, "pcm16"), ("demo", "audio/pcmu", 8000, "mulaw")],
)
def test_a_turn_is_delegated_and_its_commentary_is_said(
    request, running, model, format, rate, encoding
):
    url = request.getfixturevalue("everything" if model == "demo" else "assistant")
    audio = {"format": {"type": format, "rate": rate}, "output": {"voice": "vesper"}}
    with live(url, model=model, audio=audio, instructions="Say nine.") as client:
        client.speak(spoken("three one four"), quiet(3), rate=rate, encoding=encoding)
        id = client.until("session.delegation.created").delegation.id
        assert client.text("input") == ["three", "one", "four"]
        client.send("session.thinking.append", content="six", delegation_id=id)
        client.send("session.instructions.append", content="six")
        client.send("session.commentary.append", content="eight two", delegation_id=id)
        client.hear("eight two")
        client.speak(quiet(1), rate=rate, encoding=encoding)
        for _ in range(10):
            client.until("session.output_audio.delta")
        client.send("session.close")
        closed = client.until("session.closed")
    played = b"".join(base64.b64decode(e.delta) for e in client.all("session.output_audio.delta"))
    assert (
        digits_in(played, running("demo-stt"), sample_rate=rate, encoding=encoding) == "eight two"
    )
    assert closed.usage.seconds == pytest.approx(len(played) / rate / (1 + (encoding == "pcm16")))
    assert sum(event.type.endswith(".appended") for event in client.events) == 3
    running("demo-stt").wait_until_empty()


def test_a_late_commentary_and_muted_speech_come_to_nothing(assistant):
    with live(assistant) as client:
        client.send("session.input_audio.mute")
        client.speak(spoken("nine"), quiet(2))
        client.send("session.input_audio.unmute")
        client.speak(spoken("one"), quiet(2), spoken("two"), quiet(2))
        old, new = (client.until("session.delegation.created").delegation.id for _ in range(2))
        client.send("session.commentary.append", content="five", delegation_id=old, event_id="late")
        assert client.until("info").client_event_id == "late"
        client.send("session.commentary.append", content="seven", delegation_id=new)
        client.hear("seven")
    assert client.text("input") == ["one", "two"]


def test_a_wrong_event_gets_an_error_and_the_session_goes_on(assistant):
    directions = "Reply to the caller now. Do not wait for the caller to speak first. Say 5."
    with live(assistant) as client:
        for type, fields in [
            ("session.commentary.append", {"content": directions}),
            ("session.commentary.append", {"content": "5", "delegation_id": "absent"}),
            ("session.commentary.append", {"content": 5}),
            ("session.input_audio.append", {"audio": "!"}),
            ("session.update", {"session": {"delegation": {"type": "responses"}}}),
            ("response.create", {}),
        ]:
            client.send(type, event_id=type, **fields)
            assert client.until("error").error.client_event_id == type
        client.send("session.commentary.append", content="four")
        client.hear("four")


@pytest.mark.parametrize(
    ("session", "phrase"),
    [
        (None, "must be `session.start`"),
        ({"store": True}, "not stored"),
        ({"delegation": {"type": "responses"}}, "only to the client"),
        ({"audio": {"format": {"type": "audio/pcmu", "rate": 24_000}}}, "must be 8000"),
        ({"audio": {"output": {"voice": "nobody"}}}, "unknown voice"),
    ],
    ids=range(5),
)
def test_a_session_that_cannot_be_served_is_refused(assistant, session, phrase):
    start = {"type": "session.start", "session": session} if session else {"type": "session.close"}
    (error,) = talk(f"{assistant}/v1/live/sessions", [json.dumps(start)])
    assert phrase in Client.schema.validate_json(error).error.message
