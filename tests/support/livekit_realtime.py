"""Runs LiveKit's OpenAI plugin, in its own environment, and prints what it gets as JSON.

An agent's session writes the reply's PCM16 beside the caller's file.
"""

import asyncio
import json
import sys
import time
import wave
from pathlib import Path

from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, stt, utils
from livekit.agents.voice import io
from livekit.plugins import openai
from livekit.plugins.openai.realtime.gpt_live_model import GPTLiveModel


class Microphone(io.AudioInput):
    """Plays the file once it is switched on, and is silent before and after."""

    def __init__(self, path):
        super().__init__(label="file")
        self.is_on = False
        with wave.open(path) as file:
            self._data = file.readframes(-1)

    async def __anext__(self):
        await asyncio.sleep(0.03)
        size = 3840 * self.is_on
        data, self._data = self._data[:size], self._data[size:]
        return rtc.AudioFrame(data.ljust(3840, b"\0"), 24_000, 1, 1920)


class Speaker(io.AudioOutput):
    def __init__(self):
        super().__init__(label="memory", capabilities=io.AudioOutputCapabilities(pause=False))
        self.played, self._start = bytearray(), 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if len(self.played) == self._start:
            self.on_playback_started(created_at=time.time())
        self.played += frame.data.tobytes()

    def flush(self):
        super().flush()
        if seconds := (len(self.played) - self._start) / 48_000:
            self._start = len(self.played)
            self.on_playback_finished(playback_position=seconds, interrupted=False)

    def clear_buffer(self):
        """Nothing is ever waiting to be played."""


async def conversation(url, path):
    model = openai.realtime.RealtimeModel(base_url=url, api_key="any")
    return await talk(model, Agent(instructions="Be brief."), path)


async def tool_call(url, path):
    @function_tool
    async def look_up(order: str):
        """Finds an order."""
        orders.append(order)
        return "eight two five"

    model, orders = openai.realtime.RealtimeModel(base_url=url, api_key="any"), []
    return await talk(model, Agent(instructions="Hi.", tools=[look_up]), path) | {"orders": orders}


async def delegation(url, path):
    class Clerk(Agent):
        async def on_enter(self):
            def answer(work):
                orders.append(work.id)
                self.duplex_session.append_commentary("eight two five", delegation_id=work.id)

            self.duplex_session.on("delegation_created", answer)

    model, orders = GPTLiveModel(base_url=url, api_key="any", delegation="client"), []
    return await talk(model, Clerk(instructions="Be brief."), path) | {"orders": orders}


async def talk(model, agent, path):
    session = AgentSession(llm=model, vad=None, turn_handling={"turn_detection": "realtime_llm"})
    session.input.audio, session.output.audio = microphone, speaker = Microphone(path), Speaker()
    added, errors = asyncio.Queue(), []
    session.on("conversation_item_added", lambda event: added.put_nowait(event.item))
    session.on("error", lambda event: errors.append(str(event.error)))
    await session.start(agent, record=False)
    microphone.is_on, said = True, []
    while not said or said[-1][0] == "user":
        if (item := await added.get()).type == "message":
            said.append([item.role, item.text_content])
    await session.aclose()
    Path(path).with_suffix(".pcm").write_bytes(speaker.played)
    return {"said": said, "errors": errors}


async def transcription(url, path):
    stream = openai.STT(base_url=url, api_key="any", use_realtime=True).stream()
    with wave.open(path) as file:
        stream.push_frame(rtc.AudioFrame(file.readframes(-1), 24_000, 1, file.getnframes()))
    kinds = []
    async for event in stream:
        kinds.append(event.type)
        if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT:
            await stream.aclose()
            return {"kinds": kinds, "text": event.alternatives[0].text}
    return None


async def main(kind, url, path):
    run = {run.__name__: run for run in (conversation, tool_call, delegation, transcription)}[kind]
    async with utils.http_context.open(), asyncio.timeout(90):
        print(json.dumps(await run(f"{url}/v1", path)))


asyncio.run(main(*sys.argv[1:]))
