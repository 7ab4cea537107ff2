"""A conversation session in the agent loop, whose turns and speech become the protocol's events."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import replace

from antiphon import AgentCall, Chunk, Error, Marker, TurnEnd, TurnRule, Word
from antiphon.agents.loop import AgentOptions
from antiphon.agents.observer import Observer
from antiphon.audio.output import OutputFormat
from antiphon.frames import Samples
from antiphon.results import Event
from antiphon.tasks import until_first_ends
from antiphon_gateway.errors import for_caller
from antiphon_gateway.routes.realtime.agent_responses import AgentResponses
from antiphon_gateway.routes.realtime.events import Outbox, unsupported
from antiphon_gateway.routes.realtime.feed import END_CALL, CallerFrame, DeferredAction, Feed
from antiphon_gateway.routes.realtime.plan import Plan
from antiphon_gateway.routes.realtime.responses import Request
from antiphon_gateway.routes.realtime.turns import CallerTurns

_SETTLING = 0.5  # seconds that an agent waits before its greeting, for the client's settings


class AgentConversation(Observer):
    """With a chat model, or with nothing, the loop's agent only listens, and responses speak."""

    def __init__(self, plan: Plan, feed: Feed, outbox: Outbox, turns: CallerTurns) -> None:
        self._plan, self._feed, self._outbox, self._turns = plan, feed, outbox, turns
        backend, assistant = plan.backend, plan.backend.assistant
        own = self._own_agent = assistant if assistant and not assistant.chat else None
        self._first: CallerFrame | DeferredAction | None = None
        self._is_running = False
        agent, timeout = (own.agent, own.timeout) if own else (_listen, math.inf)
        self._options = AgentOptions(id=backend.call_id, parameters=backend.query, timeout=timeout)
        self._loop = backend.services.agent_loop(agent, self._line(), None, self._options, self)
        self.responses = AgentResponses(outbox, turns.items, assistant, self._loop)
        self._follow(plan)

    async def reconfigure(self, plan: Plan) -> None:
        def listener(plan: Plan) -> object:
            return plan.transcriber and plan.transcriber.model

        if self._is_running and listener(plan) != listener(self._plan):
            raise unsupported("the speech-to-text model is fixed once there is audio", "session")
        self._follow(plan)

    def cancel(self, response_id: str | None = None) -> None:
        self.responses.cancel(response_id)

    async def run(self) -> None:
        """Returns if the operator's agent hangs up."""
        try:
            await until_first_ends(self._converse(), self._outbox.keep_flushing())
        finally:
            self.responses.end()
        await self._outbox.flush()

    def on_heard(self, event: Event) -> None:
        detection, turns = self._plan.config.turn_detection, self._turns
        if isinstance(event, Word):
            is_first = not turns.is_open
            turns.hear(replace(event, start=event.start - self._loop.supplied), bool(detection))
            if is_first and detection and detection.interrupts:
                self.responses.interrupt()
        elif isinstance(event, Marker):
            self._act_on(event.id)
        elif isinstance(event, TurnEnd) and turns.is_open:
            turns.commit(event.time - self._loop.supplied)
            turns.complete()
            if detection and detection.responds and self._plan.chat:
                if detection.interrupts:  # one that was asked for meanwhile knows nothing of this
                    self.responses.interrupt()
                request = Request(self._plan.config.output, is_interruptible=detection.interrupts)
                self.responses.answer_turn(replace(request, is_automatic=True, is_due=True))

    def on_played(self, audio: Samples, text: str) -> None:
        self.responses.play(audio, text)

    def on_spoken(self, was_interrupted: bool) -> None:
        self.responses.end_speech(was_interrupted)

    def on_error(self, error: Error) -> None:
        self._outbox.error(for_caller(error))

    def _follow(self, plan: Plan) -> None:
        config, stt, old = plan.config, plan.transcriber, self._plan.config
        if config.output_encoding != old.output_encoding or not self.responses.has_spoken:
            self.responses.format = OutputFormat(encoding=config.output_encoding)
        rule: TurnRule | bool = False
        if stt and (detection := config.turn_detection):
            rule = detection.rule_for(stt) or TurnRule(hold=detection.silence)
        self._plan = plan
        self._options["transcribe"] = stt.model if stt else None
        self._options["reserve_voice"] = config.output.is_spoken
        self._loop.change_turns(rule)
        self._loop.voice.change(plan.backend.model_name, plan.persona.get("voice"))

    async def _converse(self) -> None:
        """It takes no slot while it only writes, unless there is an agent, which may greet."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SETTLING if self._own_agent else None):
                while isinstance(item := await self._feed.get(), DeferredAction):
                    if self.responses.needs_voice:
                        break
                    self._act_on(item)
                self._first = item

        async def send(_: Chunk) -> None:
            await self._outbox.flush()

        self._is_running = True
        async with self._plan.backend.session():
            await self._plan.backend.run_agent(self._loop, send)

    async def _line(self) -> AsyncIterator[Samples | Marker]:
        item = self._first or await self._feed.get()
        while True:
            if isinstance(item, CallerFrame):
                yield item.samples
            elif item != END_CALL:
                yield Marker(item, flush=item.kind != "respond")
            item = await self._feed.get()

    def _act_on(self, action: DeferredAction) -> None:
        if action.kind == "respond":
            self.responses.release()
        elif action.kind == "commit":
            self._turns.commit(action.seconds)
        elif action.kind == "clear":
            self._turns.clear(action.seconds)
            if self._is_running:
                self._loop.turn_taking.drop_turn()
        self._turns.complete()


async def _listen(call: AgentCall) -> None:
    async for _ in call.turns():
        pass
