"""Responses in the agent loop: a chat model's replies, an agent's speech, or a client's texts."""

import asyncio
import contextlib
import logging

from antiphon import Error
from antiphon.agents.loop import AgentLoop
from antiphon.calls.speech_call import Text
from antiphon.frames import Samples
from antiphon_gateway.agents.assistant import Assistant
from antiphon_gateway.agents.chat_model import ChatModel, Ending
from antiphon_gateway.errors import for_caller
from antiphon_gateway.routes.openai import describe_error
from antiphon_gateway.routes.realtime.events import Json, Outbox
from antiphon_gateway.routes.realtime.history import messages_of
from antiphon_gateway.routes.realtime.items import Items
from antiphon_gateway.routes.realtime.output import HOW_TO_SAY, NEEDS_CHAT
from antiphon_gateway.routes.realtime.response import Response
from antiphon_gateway.routes.realtime.responses import Request, Responses, already_active

log = logging.getLogger(__name__)


class AgentResponses(Responses):
    """A task makes each response that was asked for. The operator's agent speaks unasked too."""

    def __init__(
        self, outbox: Outbox, items: Items, assistant: Assistant | None, loop: AgentLoop
    ) -> None:
        """The loop is running by the time that a spoken response is due."""
        super().__init__(outbox, items)
        self._loop = loop
        self._assistant, self._chat = assistant, assistant and assistant.chat
        self._request = Request()  # of the active response
        self._task: asyncio.Task[None] | None = None

    @property
    def needs_voice(self) -> bool:
        return any(request.output.is_spoken for request in self._requests)

    def release(self) -> None:
        super().release()
        self._start_what_is_due()

    def answer_turn(self, request: Request) -> None:
        """Responds to the caller, as soon as no other response is active."""
        if not any(waiting.is_automatic for waiting in self._requests):
            self._requests.appendleft(request)
            self._start_what_is_due()

    def interrupt(self) -> None:
        """The caller has begun a new turn, so what was due to be said is out of date."""
        while self._active and self._request.is_interruptible and not self._is_agents:
            self._stop("turn_detected")  # which starts the next that is due

    def play(self, audio: Samples, text: str) -> None:
        self.has_spoken = True
        (self._active or self._open(Request())).add(text, self.format.convert(audio))

    def end_speech(self, was_interrupted: bool) -> None:
        if self._active and self._is_agents:
            details = {"reason": "turn_detected"} if was_interrupted else None
            self._finish("cancelled" if was_interrupted else "completed", details)

    def end(self) -> None:
        self._requests.clear()
        self._finish("cancelled", None)

    @property
    def _is_agents(self) -> bool:
        """Whether the active response holds whatever the operator's agent says."""
        return bool(self._assistant and not self._chat and not self._request.text)

    def _start_what_is_due(self) -> None:
        while self._requests and (request := self._requests[0]).is_due:
            may_wait = request.is_automatic or not self._chat
            if self._active and may_wait:
                return
            self._requests.popleft()
            if self._active:
                self._outbox.error(already_active(), request.event_id)
            elif not request.is_cancelled:
                self._task = asyncio.create_task(self._respond(request, self._open(request)))

    async def _respond(self, request: Request, response: Response) -> None:
        try:
            if self._chat:
                await self._chat_reply(self._chat, request, response)
            elif request.text:
                await self._say(request.text, request)
            elif self._assistant:
                if request.typed:
                    self._loop.add_typed_turn(request.typed)
                await self._loop.until_idle()
            elif self.count > 1:  # frameworks open every call with a request, as a cue to start
                self._fail(f"no answer can be made: {NEEDS_CHAT}; {HOW_TO_SAY}")
            self._close("completed")
        except Error as failure:
            log.warning("a response failed: %s", failure)
            self._outbox.error(shown := for_caller(failure), request.event_id)
            self._close("failed", {"error": describe_error(shown)})
        self._task = None
        self._start_what_is_due()

    async def _chat_reply(self, chat: ChatModel, request: Request, response: Response) -> None:
        items, ending = self._items if request.context is None else request.context, Ending()
        output = request.output
        reply = chat.reply(output.instructions, messages_of(items), ending, **output.chat_options())
        if output.is_spoken:
            await self._say(reply, request)
        else:
            async with contextlib.aclosing(reply):
                async for text in reply:
                    response.add(text)
        if ending.reason == "length":  # which may have cut a tool's arguments short
            self._close("incomplete", {"reason": "max_output_tokens"})
        self._close("completed", None, *ending.tool_calls.values())

    async def _say(self, text: Text, request: Request) -> None:
        if (await self._loop.call.say(text, interruptible=request.is_interruptible)).interrupted:
            self._close("cancelled", {"reason": "turn_detected"})

    def _open(self, request: Request) -> Response:
        self._request = request
        return super()._open(request)

    def _stop(self, reason: str) -> None:
        self._finish("cancelled", {"reason": reason}, silences=True)

    def _finish(self, status: str, details: Json | None, silences: bool = False) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
        self._close(status, details)
        if silences:
            self._loop.playback.stop_all()
        self._start_what_is_due()
