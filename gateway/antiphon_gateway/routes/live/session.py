"""One Live socket. The client is the agent: it is handed each turn, and its commentary is said."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from itertools import chain

from cachetools import FIFOCache

from antiphon import AgentCall, Chunk, Error, Idle, InvalidInput, Turn, Word
from antiphon.agents.loop import AgentLoop, AgentOptions
from antiphon.agents.observer import Observer
from antiphon.frames import FRAME_RATE, Samples
from antiphon.options import checked_injection
from antiphon.results import Event
from antiphon.tasks import time_limit, until_first_ends
from antiphon_gateway.backend import Backend
from antiphon_gateway.errors import Refusal, for_caller
from antiphon_gateway.lines import LineReader, to_base64
from antiphon_gateway.routes.live.config import LiveConfig, check_delegation
from antiphon_gateway.routes.openai import describe_error
from antiphon_gateway.routes.realtime.events import (
    Json,
    Outbox,
    field,
    new_id,
    unsupported,
)
from antiphon_gateway.routes.realtime.feed import FEED_LENGTH
from antiphon_gateway.routes.realtime.plan import agents_voice
from antiphon_gateway.sockets import Socket, json_object

_START_TIMEOUT = 60.0  # seconds
_USAGE_EVERY = 125  # frames
_LIFETIME = 86_400  # seconds; clients require an expiry, though no session is ended for it
_MOST_WAITING = 32  # texts
# LiveKit's `generate_reply` sends directions for a model as commentary, and all have these words.
_DIRECTIONS = "Do not wait for the caller to speak first."


class LiveSession(Observer):
    _config: LiveConfig
    _loop: AgentLoop
    _resource: Json  # the session, as events describe it

    def __init__(self, socket: Socket, backend: Backend) -> None:
        self._outbox, self._backend, self._messages = Outbox(socket), backend, socket.messages()
        self._reader, self._frames = LineReader(), asyncio.Queue[Samples](FEED_LENGTH)
        self._delegations: FIFOCache[str, Turn] = FIFOCache(256)
        self._texts: set[asyncio.Task[None]] = set()  # that are being said
        self._has_started = asyncio.Event()
        self._is_muted = False
        self._request_id: object = None  # of the client's event that is being answered
        self._seconds = 0.0

    async def run(self) -> None:
        self._config = config = LiveConfig.parse(await self._read_start())
        backend = await self._backend.preferring(config.model or self._backend.model_name)
        speaker, voice = await agents_voice(backend, config.voice)
        audio = {"format": {"type": config.format, "rate": config.rate}}
        self._resource = {
            "id": backend.call_id,
            "model": speaker.model,
            "status": "active",
            "expires_at": round(time.time()) + _LIFETIME,
            "audio": audio | {"output": {"voice": voice}},
            "delegation": {"type": "client"},
        }
        options = AgentOptions(
            id=backend.call_id,
            model=backend.model_name,
            output_rate=config.rate,
            output_encoding=config.encoding,
            turns=config.turns,
            timeout=math.inf,
        )
        async with backend.session(voice=voice) as session:
            self._loop = session.agent_loop(self._delegate, self._line(), None, options, self)
            call = backend.run_agent(self._loop, self._send)
            await until_first_ends(call, self._read(), self._outbox.keep_flushing())
        usage = {"seconds": self._seconds}
        self._answer(
            "session.closed", reason="close_requested", session=self._resource, usage=usage
        )
        await self._outbox.flush()

    async def report(self, error: Error) -> None:
        self._add_error(error, None if self._has_started.is_set() else self._request_id)
        await self._outbox.flush()

    def on_heard(self, event: Event) -> None:
        if isinstance(event, Word):
            self._add_transcript("input", f" {event.text}", event.start, event.end)

    def on_error(self, error: Error) -> None:
        self._add_error(for_caller(error), None)

    async def _read_start(self) -> Json:
        late = Idle(f"no `session.start` came in {_START_TIMEOUT:g} s")
        async with time_limit(_START_TIMEOUT, late):
            event = json_object(await anext(self._messages))
        self._request_id = event.get("event_id")
        if event.get("type") != "session.start":
            raise Refusal("the first event must be `session.start`", param="type")
        return field(event, "session", dict, {})

    async def _delegate(self, call: AgentCall) -> None:
        """The loop's agent, which starts once the call has its slots."""
        self._answer("session.started", session=self._resource)
        self._has_started.set()
        async for turn in call.turns():
            self._delegations[id := new_id("delegation")] = turn
            delegation = {"id": id, "type": "delegation", "target": "client"}
            self._outbox.add(
                "session.delegation.created", delegation=delegation, offset_ms=self._now
            )

    async def _line(self) -> AsyncIterator[Samples]:
        while True:
            yield await self._frames.get()

    async def _read(self) -> None:
        """Returns at `session.close`."""
        await self._has_started.wait()
        async for message in self._messages:
            try:
                self._request_id = None
                self._request_id = (event := json_object(message)).get("event_id")
                if event.get("type") == "session.close":
                    return
                await self._act_on(event)
            except InvalidInput as error:
                self._add_error(error, self._request_id)
            await self._outbox.flush()

    async def _act_on(self, event: Json) -> None:
        match kind := event.get("type"):
            case "session.input_audio.append":
                blocks = self._reader.read(
                    event.get("audio"), self._config.encoding, self._config.rate
                )
                for frame in chain.from_iterable(blocks):
                    await self._frames.put(frame * 0 if self._is_muted else frame)
            case "session.input_audio.mute" | "session.input_audio.unmute":
                self._is_muted = kind == "session.input_audio.mute"
                self._answer(f"{kind}d")
            case "session.commentary.append":
                self._comment(event)
                self._answer(f"{kind}ed", start_ms=self._now, end_ms=self._now)
            case "session.thinking.append" | "session.instructions.append":
                self._answer(f"{kind}ed", start_ms=self._now, end_ms=self._now)
            case "session.update":
                check_delegation(field(event, "session", dict, {}))
                self._answer("session.updated", session=self._resource)
            case _:
                raise Refusal(f"events of the type {str(kind)[:80]!r} are not served", param="type")

    def _comment(self, event: Json) -> None:
        text, id = checked_injection(field(event, "content", str, "")), event.get("delegation_id")
        if _DIRECTIONS in text:
            reason = "commentary is said word for word, so it cannot be directions; send the words"
            raise unsupported(reason, "content")
        if id is not None and str(id) not in self._delegations:
            raise Refusal("no delegation has this id", param="delegation_id")
        if len(self._texts) >= _MOST_WAITING:
            raise Refusal(f"{_MOST_WAITING} texts are waiting to be said already")
        turn = self._delegations.get(str(id))
        self._texts.add(task := asyncio.create_task(self._say(text, turn, self._request_id)))
        task.add_done_callback(self._texts.discard)

    async def _say(self, text: str, turn: Turn | None, request_id: object) -> None:
        speech = await self._loop.call.say(text, reply_to=turn)
        if speech.interrupted and not speech.heard:
            reason = "the commentary was not said, as the caller has spoken again"
            self._outbox.add("info", code="superseded", message=reason, **_cause(request_id))

    async def _send(self, chunk: Chunk) -> None:
        start, self._seconds = self._seconds, round((chunk.index + 1) / FRAME_RATE, 3)
        times = {"start_ms": round(1000 * start), "end_ms": self._now}
        self._outbox.add("session.output_audio.delta", delta=to_base64(chunk.data), **times)
        if chunk.text:
            self._add_transcript("output", chunk.text, start, self._seconds)
        if (chunk.index + 1) % _USAGE_EVERY == 0:
            self._outbox.add("session.usage.updated", usage={"seconds": self._seconds})
        await self._outbox.flush()

    @property
    def _now(self) -> int:
        """Milliseconds on the session's clock."""
        return round(1000 * self._seconds)

    def _add_transcript(self, side: str, text: str, start: float, end: float) -> None:
        times = {"start_ms": round(1000 * start), "end_ms": round(1000 * end)}
        self._outbox.add(f"session.{side}_transcript.delta", delta=text, **times)

    def _answer(self, type: str, **fields: object) -> None:
        self._outbox.add(type, **_cause(self._request_id), **fields)

    def _add_error(self, error: Error, request_id: object) -> None:
        details = describe_error(error)
        details |= {"code": details["code"] or details["type"]} | _cause(request_id)
        self._outbox.add("error", error=details, **_cause(request_id))


def _cause(request_id: object) -> Json:
    return {"client_event_id": request_id} if isinstance(request_id, str) else {}
