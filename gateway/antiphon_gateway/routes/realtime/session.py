"""One Realtime socket: acts on each of the client's events."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Self

from antiphon import FRAME_RATE, InvalidInput, Mismatch
from antiphon.frames import Samples
from antiphon.options import checked_injection
from antiphon_gateway.backend import Backend
from antiphon_gateway.errors import for_caller
from antiphon_gateway.intake import LARGEST_TEXT
from antiphon_gateway.lines import LineReader
from antiphon_gateway.routes.realtime.config import Config, check_output
from antiphon_gateway.routes.realtime.conversation import Conversation
from antiphon_gateway.routes.realtime.events import (
    Json,
    Outbox,
    Refusal,
    field,
    number_field,
    unsupported,
)
from antiphon_gateway.routes.realtime.feed import FEED_LENGTH, CallerFrame, DeferredAction, Feed
from antiphon_gateway.routes.realtime.items import Items, parse_item, text_to_say
from antiphon_gateway.routes.realtime.plan import Plan, make_plan, usual_type
from antiphon_gateway.routes.realtime.responses import Request, Responses
from antiphon_gateway.routes.realtime.transcription import Transcription
from antiphon_gateway.routes.realtime.turns import CallerTurns
from antiphon_gateway.sockets import json_object, until_first_ends

_SHORTEST_COMMIT = 0.1  # seconds, as at OpenAI
_LARGEST_METADATA = 16_000  # characters
_CANNOT_READ = {
    "type": "invalid_request_error",
    "code": "unsupported_feature",
    "message": "this model cannot read a typed message; it answers only speech",
}

log = logging.getLogger(__name__)


class RealtimeSession:
    """One client's session. It takes no slot until there is audio, or a response is asked for."""

    def __init__(self, backend: Backend, outbox: Outbox, config: Config) -> None:
        self._backend, self._outbox, self._config = backend, outbox, config
        self._plan: Plan | None = None
        self._items, self._reader, self._feed = Items(outbox), LineReader(), Feed(FEED_LENGTH)
        self._turns = CallerTurns(outbox, self._items)
        self._responses = Responses(outbox, self._items)
        self._mode: asyncio.Future[Conversation | Transcription] = asyncio.Future()
        self._buffer_start = 0.0  # seconds, at the last commit or clear

    @classmethod
    async def create(cls, backend: Backend, outbox: Outbox, intent: str | None) -> Self:
        name = backend.model_name
        kind = "transcription" if intent == "transcription" else await usual_type(backend, name)
        session = cls(backend := replace(backend, model_name=None), outbox, Config(kind, name))
        with contextlib.suppress(InvalidInput):  # the client may yet choose among several models
            session._plan = await make_plan(backend, session._config)
        session._describe("session.created")
        return session

    async def run(self, messages: AsyncIterator[bytes | str]) -> None:
        async def run_calls() -> None:
            await (await self._mode).run()

        await until_first_ends(self._read(messages), run_calls())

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
                self._items.create(event)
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
        if self._mode.done() and config.type != self._config.type:
            raise unsupported("a session's type is fixed once it has audio", "session.type")
        plan = await make_plan(self._backend, config)
        if self._mode.done():
            await self._mode.result().reconfigure(plan)
        self._config, self._plan = config, plan
        self._describe("session.updated")

    def _describe(self, event: str) -> None:
        models = (self._plan.model, self._plan.transcriber) if self._plan else (None, None)
        shown = self._config.describe(*models)
        self._outbox.add(event, session={"id": self._backend.call_id} | shown)

    async def _start(self) -> Conversation | Transcription:
        if not self._mode.done():
            plan = self._plan = self._plan or await make_plan(self._backend, self._config)
            parts = (plan, self._feed, self._outbox, self._turns)
            is_conversation = plan.config.type == "realtime"
            self._mode.set_result(
                Conversation(*parts, self._responses) if is_conversation else Transcription(*parts)
            )
        return self._mode.result()

    async def _conversation(self) -> Conversation:
        mode = await self._start() if self._config.type == "realtime" else None
        if not isinstance(mode, Conversation):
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
        if not self._mode.done():
            self._outbox.add("input_audio_buffer.cleared")
            return
        await self._put(self._reader.flush())
        await self._feed.put(action)

    async def _ask_for_response(self, event: Json) -> None:
        check_output(asked := field(event, "response", dict, {}))
        if len(str(metadata := field(asked, "metadata", dict, {}))) > _LARGEST_METADATA:
            raise Refusal("the metadata is too large", param="response.metadata")
        given = [parse_item(item) for item in field(asked, "input", list, [])]
        instructions = field(asked, "instructions", str, "")
        await self._conversation()
        items = given or self._items.take_unanswered()
        # LiveKit puts the session's instructions before a response's own.
        text = text_to_say(items) or instructions.removeprefix(self._config.instructions)
        text = text.strip() and checked_injection(text.strip())
        # Frameworks open every call with a typed message, as a cue for the model to start.
        is_typed = bool(items and items[-1].get("role") == "user" and self._responses.count)
        detection = self._config.turn_detection
        is_interruptible = bool(detection and detection.interrupts)
        failure = _CANNOT_READ if is_typed and not text else None
        request = Request(event.get("event_id"), metadata or None, text, is_interruptible, failure)
        self._responses.ask(request)
        await self._feed.put(DeferredAction("respond"))

    async def _truncate(self, event: Json) -> None:
        """The client has stopped playing the item. The model cannot forget it, but can stop."""
        item_id = self._items.find(event, "truncate")["id"]
        end = round(number_field(event, "audio_end_ms", 0, most=1e9))
        if self._responses.is_speaking(item_id):
            (await self._conversation()).cancel()
        fields = {"item_id": item_id, "content_index": 0, "audio_end_ms": end}
        self._outbox.add("conversation.item.truncated", **fields)
