"""A caller that is written from Twilio's description of Media Streams."""

import base64
import contextlib

import numpy as np
import soxr
from aiohttp import WSMsgType

from antiphon.audio.encoding import encode_samples
from wire import STREAM_SID, connect, twilio_start


class Caller:
    """Sends 20 ms at a time, plays what comes back, and echoes each mark."""

    def __init__(self, socket):
        self._socket, self._chunks = socket, 0
        self.played, self.events = b"", []

    async def send(self, event, **body):
        await self._socket.send_json({"event": event, "streamSid": STREAM_SID, event: body})

    async def say(self, frames):
        line = encode_samples(soxr.resample(np.ravel(frames), 24_000, 8000), "mulaw")
        for start in range(0, len(line), 160):
            self._chunks += 1
            payload = base64.b64encode(line[start : start + 160]).decode()
            place = {"chunk": str(self._chunks), "timestamp": str(20 * self._chunks)}
            await self.send("media", track="inbound", payload=payload, **place)

    async def listen_until(self, event):
        while True:
            if (received := await self._socket.receive()).type != WSMsgType.TEXT:
                assert event == "close", received
                return received.data
            message = received.json()
            assert message["streamSid"] == STREAM_SID
            self.events.append(message["event"])
            if message["event"] == "media":
                self.played += base64.b64decode(message["media"]["payload"])
            elif message["event"] == "mark":
                await self.send("mark", name=message["mark"]["name"])
            if message["event"] == event:
                return None


@contextlib.asynccontextmanager
async def dial(url, headers=None, **parameters):
    async with connect(f"{url}/twilio", headers=headers) as socket:
        for message in twilio_start(**parameters):
            await socket.send_str(message)
        yield (caller := Caller(socket))
        if socket.closed:
            return
        await caller.send("stop", callSid="CA1")
        async for _ in socket:
            pass
        assert socket.close_code == 1000
