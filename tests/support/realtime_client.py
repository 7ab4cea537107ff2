"""A caller of `/v1/realtime`, on the `openai` package's own client, which checks every event."""

import base64
import contextlib

import numpy as np
import openai
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from antiphon.audio.encoding import encode_samples

FORMATS = {"pcm16": "audio/pcm", "mulaw": "audio/pcmu", "alaw": "audio/pcma"}
COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"


class Client:
    """Sends plain dictionaries, and keeps every event."""

    schema = TypeAdapter(RealtimeServerEvent)

    def __init__(self, connection):
        self._connection, self.events = connection, []

    def send(self, type, **fields):
        self._connection.send({"type": type} | fields)

    def update(self, type="realtime", heard=None, spoken=None, **fields):
        audio = {"input": heard or {}} | ({"output": spoken} if spoken else {})
        self.send("session.update", session={"type": type, "audio": audio} | fields)
        return self.until("session.updated", "error")

    def append(self, frames, encoding="pcm16"):
        samples = np.ravel(frames)
        if encoding != "pcm16":
            samples = soxr.resample(samples, 24_000, 8000)
        data = encode_samples(samples, encoding)
        for start in range(0, len(data), 4801):  # which cuts samples in two
            audio = base64.b64encode(data[start : start + 4801]).decode()
            self.send("input_audio_buffer.append", audio=audio)

    def until(self, *types):
        while True:
            self.events.append(event := self.schema.validate_json(self._connection.recv_bytes()))
            if event.type in types:
                return event
            assert event.type != "error", event.error

    def all(self, type):
        return [event for event in self.events if event.type == type]

    def audio(self, response):
        deltas = self.all("response.output_audio.delta")
        return b"".join(base64.b64decode(d.delta) for d in deltas if d.response_id == response.id)


@contextlib.contextmanager
def session(url, model="gpt-realtime", **query):
    client = openai.OpenAI(
        base_url=f"{url}/v1", websocket_base_url=f"ws{url[4:]}/v1", api_key="any", max_retries=0
    )
    with client.realtime.connect(model=model, extra_query=query) as connection:
        (caller := Client(connection)).until("session.created")
        yield caller


def transcript_of(response):
    return "".join(item.content[0].transcript for item in response.output)
