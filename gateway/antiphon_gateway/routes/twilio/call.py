"""One of Twilio's calls, once it has started: with the gateway's agent, or with a duplex model."""

import asyncio
from collections.abc import AsyncIterator
from itertools import chain
from typing import Any

from antiphon import AgentCall, Chunk, InvalidInput, KeyPress
from antiphon.agents.loop import AgentOptions
from antiphon.agents.observer import Observer
from antiphon.frames import Samples
from antiphon.tasks import until_first_ends
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon_gateway.agents.assistant import Assistant
from antiphon_gateway.backend import Backend, voice_name
from antiphon_gateway.errors import HungUp
from antiphon_gateway.lines import LineReader
from antiphon_gateway.outcomes import outcome
from antiphon_gateway.routes.realtime.events import field
from antiphon_gateway.routes.twilio.account import redirect_call
from antiphon_gateway.routes.twilio.playback import Playback
from antiphon_gateway.sockets import Socket, json_object

_KEYS = tuple("0123456789*#ABCD")


class TwilioCall(Observer):
    def __init__(
        self, socket: Socket, backend: Backend, start: dict[str, Any], parameters: dict[str, str]
    ) -> None:
        self._socket, self._start, self._parameters = socket, start, parameters
        self._backend = backend.naming(parameters.get("model") or None)
        self._ids = {name: str(start.get(name, "")) for name in ("accountSid", "callSid")}
        self._voice = voice_name(parameters.get("voice"))
        self._playback = Playback(can_be_interrupted=False)

    async def run(self) -> None:
        assistant = self._backend.assistant
        await (self._run_agent(assistant) if assistant else self._converse())

    def on_spoken(self, was_interrupted: bool) -> None:
        self._playback.must_clear |= was_interrupted

    async def _converse(self) -> None:
        backend = self._backend
        model, persona = await backend.speaker(self._voice, self._parameters.get("prompt"))
        self._playback = Playback(can_be_interrupted=model.kind == MODEL_KIND_DIALOGUE)
        line = (item async for item in self._line() if not isinstance(item, KeyPress))
        async with backend.session(**persona) as session:
            call = session.stream(line, output_encoding="mulaw", **backend.call)
            if greeting := self._parameters.get("greeting"):
                call.inject(greeting, interruptible=True)
            await backend.relay(call, self._play)

    async def _run_agent(self, assistant: Assistant) -> None:
        async def agent(call: AgentCall) -> None:
            if greeting := self._parameters.get("greeting"):
                await call.say(greeting)
            await assistant.agent(call)

        backend = self._backend
        options = AgentOptions(
            id=backend.call_id,
            model=backend.model_name,
            output_encoding="mulaw",
            parameters=self._parameters | self._ids,
            on_transfer=self._transfer,
            timeout=assistant.timeout,
        )
        async with backend.session(voice=self._voice) as session:
            loop = session.agent_loop(agent, self._line(), None, options, self)
            await backend.run_agent(loop, self._play)
        await until_first_ends(self._play_out(), self._ignore_audio())  # closing would cut it off

    async def _transfer(self, number: str) -> None:
        await self._play_out()
        account, call = self._ids.values()
        await redirect_call(self._backend.settings, account, call, number)

    async def _line(self) -> AsyncIterator[Samples | KeyPress]:
        reader = LineReader()
        async for event in (json_object(message) async for message in self._socket.messages()):
            if (kind := event.get("event")) == "stop":
                outcome.get().answer(101)  # a normal end, even if the connection drops at once
                raise HungUp
            if kind == "mark":
                self._playback.played(field(event, "mark", dict, {}).get("name"))
            elif kind == "dtmf":
                if (key := field(event, "dtmf", dict, {}).get("digit")) not in _KEYS:
                    raise InvalidInput("a `dtmf` message's digit must be a telephone's key")
                yield KeyPress(key)
            elif (
                kind == "media"
                and (media := field(event, "media", dict, {})).get("track") != "outbound"
            ):
                for frame in chain.from_iterable(reader.read(media.get("payload"), "mulaw")):
                    yield frame

    async def _ignore_audio(self) -> None:
        async for _ in self._line():
            await asyncio.sleep(0)

    async def _play(self, chunk: Chunk) -> None:
        await self._send(self._playback.messages(chunk))

    async def _play_out(self) -> None:
        await self._send(self._playback.end_speech())
        await self._playback.until_played()

    async def _send(self, messages: list[dict[str, Any]]) -> None:
        for message in messages:
            await self._socket.send_json(message | {"streamSid": self._start["streamSid"]})
