"""One Realtime socket: acts on each of the client's events."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Self, TypeAlias

from antiphon import FRAME_RATE, InvalidInput, Mismatch
from antiphon.frames import Samples
from antiphon.tasks import Changes, until_first_ends
from antiphon_gateway.backend import Backend
from antiphon_gateway.errors import Refusal, for_caller
from antiphon_gateway.intake import LARGEST_TEXT
from antiphon_gateway.lines import LineReader
from antiphon_gateway.routes.realtime.agent_conversation import AgentConversation
from antiphon_gateway.routes.realtime.config import Config
from antiphon_gateway.routes.realtime.duplex_conversation import DuplexConversation
from antiphon_gateway.routes.realtime.events import (
    Json,
    Outbox,
    field,
    number_field,
    unsupported,
)
from antiphon_gateway.routes.realtime.feed import FEED_LENGTH, CallerFrame, DeferredAction, Feed
from antiphon_gateway.routes.realtime.items import Items
from antiphon_gateway.routes.realtime.plan import Plan, make_plan, usual_type
from antiphon_gateway.routes.realtime.requests import read_item, read_request
from antiphon_gateway.routes.realtime.transcription import Transcription
from antiphon_gateway.routes.realtime.turns import CallerTurns
from antiphon_gateway.sockets import json_object

_Conversation: TypeAlias = AgentConversation | DuplexConversation

_Mode: TypeAlias = _Conversation | Transcription
_SHORTEST_COMMIT = 0.1  # seconds, as at OpenAI

log = logging.getLogger(__name__)


class RealtimeSession:
    """One client's session. It takes no slot until there is audio, or a response is asked for."""

    def __init__(self, backend: Backend, outbox: Outbox, config: Config) -> None:
        self._backend, self._outbox, self._config = backend, outbox, config
        self._plan: Plan | None = None
        self._items, self._reader, self._feed = Items(outbox), LineReader(), Feed(FEED_LENGTH)
        self._turns = CallerTurns(outbox, self._items)
        self._mode: _Mode | None = None
        self._changes = Changes()  # of the mode
        self._has_input = False  # audio, or a request for a response
        self._buffer_start = 0.0  # seconds, at the last commit or clear

    @classmethod
    async def create(cls, backend: Backend, outbox: Outbox) -> Self:
        name, intent = backend.model_name, backend.query.get("intent")
        kind = "transcription" if intent == "transcription" else await usual_type(backend, name)
        backend = replace(backend, model_name=None)
        session = cls(backend, outbox, Config(kind, name))
        with contextlib.suppress(InvalidInput):  # the client may yet choose among several models
            session._plan = await make_plan(backend, session._config)
        session._describe("session.created")
        session._start_any_agent()
        return session

    async def run(self, messages: AsyncIterator[bytes | str]) -> None:
        await until_first_ends(self._read(messages), self._run_modes())

    async def _run_modes(self) -> None:
        """Runs each mode until it is replaced. Returns if one ends, as when an agent hangs up."""
        running = None

        def is_replaced() -> bool:
            return self._mode is not running

        await self._changes.until(is_replaced)
        while is_replaced() and (running := self._mode):
            await until_first_ends(running.run(), self._changes.until(is_replaced))

    async def _read(self, messages: AsyncIterator[bytes | str]) -> None:
        await self._outbox.flush()
        async for message in messages:
            event: Json = {}
            try:
                event = json_object(message)
                if len(message) > LARGEST_TEXT and event.get("type") != "input_audio_buffer.append":
                    raise Refusal("only an event that appends audio may be larger than 1 MB")
                await self._act_on(event)
            except Mismatch:
                raise
            except InvalidInput as error:
                log.debug("event refused: %s", error)
                shown = error if isinstance(error, Refusal) else for_caller(error)
                self._outbox.error(shown, event.get("event_id"))
            await self._outbox.flush()

    async def _act_on(self, event: Json) -> None:
        match event.get("type"):
            case "input_audio_buffer.append":
                await self._start()
                for frames in self._reader.read(event.get("audio"), self._config.input_encoding):
                    await self._put(frames)
            case "input_audio_buffer.commit":
                await self._end_buffer(DeferredAction("commit", self._reader.seconds))
            case "input_audio_buffer.clear":
                await self._end_buffer(DeferredAction("clear", self._reader.seconds))
            case "session.update":
                await self._update(field(event, "session", dict, {}))
            case "response.create":
                await self._ask_for_response(event)
            case "response.cancel":
                (await self._conversation()).cancel(field(event, "response_id", str, "") or None)
            case "conversation.item.create":
                item = read_item(event.get("item"), self._has_chat)
                self._items.create(item, field(event, "previous_item_id", str, ""))
            case "conversation.item.retrieve":
                self._items.retrieve(event)
            case "conversation.item.delete":
                self._items.delete(event)
            case "conversation.item.truncate":
                await self._truncate(event)
            case other:
                raise Refusal(f"no event has the type {str(other)[:80]!r}", param="type")

    async def _update(self, session: Json) -> None:
        config = self._config.updated(session)
        if self._has_input and config.type != self._config.type:
            raise unsupported("a session's type is fixed once it has audio", "session.type")
        plan = await make_plan(self._backend, config)
        if (mode := self._mode) and isinstance(mode, _mode_for(plan)):
            await mode.reconfigure(plan)
        elif mode:
            responses = mode.responses if isinstance(mode, _Conversation) else None
            if responses and (responses.count or responses.is_awaited):
                raise unsupported("who answers is fixed once there is a response", "session")
            self._enter(plan)
        self._config, self._plan = config, plan
        self._describe("session.updated")
        self._start_any_agent()

    def _describe(self, event: str) -> None:
        shown = self._config.describe(None, None, is_directed=True)
        if plan := self._plan:
            shown = self._config.describe(plan.model, plan.transcriber, plan.follows_instructions)
        self._outbox.add(event, session={"id": self._backend.call_id} | shown)

    @property
    def _has_chat(self) -> bool:
        assistant = self._backend.assistant
        return bool(self._plan.chat if self._plan else assistant and assistant.chat)

    def _start_any_agent(self) -> None:
        """The operator's agent may speak first."""
        plan = None if self._mode else self._plan
        if plan and plan.uses_agent_loop and plan.backend.assistant and not plan.chat:
            self._enter(plan)

    async def _start(self) -> _Mode:
        self._plan = self._plan or await make_plan(self._backend, self._config)
        self._has_input = True
        return self._mode or self._enter(self._plan)

    def _enter(self, plan: Plan) -> _Mode:
        self._mode = _mode_for(plan)(plan, self._feed, self._outbox, self._turns)
        self._changes.notify()
        return self._mode

    async def _conversation(self) -> _Conversation:
        mode = await self._start() if self._config.type == "realtime" else None
        if not isinstance(mode, _Conversation):
            raise unsupported("a transcription session has no responses", "type")
        return mode

    async def _put(self, frames: Samples) -> None:
        for following, samples in zip(reversed(range(len(frames))), frames, strict=True):
            seconds = self._reader.seconds - following / FRAME_RATE
            await self._feed.put(CallerFrame(samples, seconds))

    async def _end_buffer(self, action: DeferredAction) -> None:
        buffered = round(action.seconds - self._buffer_start, 6)
        if action.kind == "commit" and buffered < _SHORTEST_COMMIT:
            reason = f"the buffer has less than {1000 * _SHORTEST_COMMIT:g} ms of audio"
            raise Refusal(reason, "input_audio_buffer_commit_empty")
        self._buffer_start = action.seconds
        if not self._mode:
            self._outbox.add("input_audio_buffer.cleared")
            return
        await self._put(self._reader.flush())
        await self._feed.put(action)

    async def _ask_for_response(self, event: Json) -> None:
        conversation = await self._conversation()
        conversation.responses.ask(read_request(event, self._config, self._items, self._has_chat))
        await self._feed.put(DeferredAction("respond"))

    async def _truncate(self, event: Json) -> None:
        """The client has stopped playing the item. A duplex model can stop, but not forget."""
        item_id = self._items.find(event, "truncate")["id"]
        end = round(number_field(event, "audio_end_ms", 0, most=1e9))
        if isinstance(self._mode, _Conversation) and self._mode.responses.is_speaking(item_id):
            self._mode.cancel()
        self._items.truncate(item_id, end)


def _mode_for(plan: Plan) -> type[_Mode]:
    if plan.config.type == "transcription":
        return Transcription
    return AgentConversation if plan.uses_agent_loop else DuplexConversation
