"""A transcription session: a speech-to-text model's words, as the caller's turns."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from antiphon import FRAME_RATE, Marker, TurnEnd, Word
from antiphon.results import Heard
from antiphon_gateway.live_transcription import Block, transcribe_live
from antiphon_gateway.routes.realtime.config import TurnDetection
from antiphon_gateway.routes.realtime.events import Outbox
from antiphon_gateway.routes.realtime.feed import END_CALL, CallerFrame, DeferredAction, Feed
from antiphon_gateway.routes.realtime.plan import Plan
from antiphon_gateway.routes.realtime.turns import CallerTurns

_LONG_WORD = 0.6  # seconds for which a word may sound after its last token


class Transcription:
    """Every event comes in the order of the audio, however fast that is sent."""

    def __init__(self, plan: Plan, feed: Feed, outbox: Outbox, turns: CallerTurns) -> None:
        self._plan, self._feed, self._outbox, self._turns = plan, feed, outbox, turns
        self._shift = 0.0  # from the call's clock to the client's, as a commit pads a frame
        self._last_text = 0.0

    async def reconfigure(self, plan: Plan) -> None:
        old, self._plan = self._plan, plan
        if (old.fixed, old.config.turn_detection) != (plan.fixed, plan.config.turn_detection):
            await self._feed.put(END_CALL)

    async def run(self) -> None:
        while True:
            if (first := await self._feed.get()) != END_CALL:
                await self._call(first)

    async def _call(self, first: CallerFrame | DeferredAction) -> None:
        backend, detection = self._plan.backend, self._plan.config.turn_detection
        rule = detection.rule_for(self._plan.model) if detection else None
        async with backend.session() as session:
            blocks = self._blocks(first)
            results = transcribe_live(session, blocks, turns=rule or False, **backend.call)
            async with contextlib.aclosing(results):
                async for heard in results:
                    self._hear(heard, announce=detection is not None)
                    if detection and self._has_stopped(heard, None if rule else detection):
                        self._end_turn(heard.seconds + self._shift)
                    await self._outbox.flush()
        self._shift += heard.seconds

    async def _blocks(self, item: CallerFrame | DeferredAction) -> AsyncIterator[Block]:
        frames = 0
        while item != END_CALL:
            if isinstance(item, CallerFrame):
                frames += 1
                yield item.samples
            else:
                yield Marker((item, frames / FRAME_RATE), flush=True)
            item = await self._feed.get()

    def _hear(self, heard: Heard, announce: bool) -> None:
        for event in heard.events:
            if isinstance(event, Word):
                self._turns.hear(replace(event, start=event.start + self._shift), announce)
            elif isinstance(event, TurnEnd):
                if self._turns.is_open:
                    self._end_turn(event.time + self._shift)
            else:
                action, heard_seconds = event.id
                self._shift = action.seconds - heard_seconds
                close = self._turns.commit if action.kind == "commit" else self._turns.clear
                close(action.seconds)
                self._turns.complete()

    def _has_stopped(self, heard: Heard, without_heads: TurnDetection | None) -> bool:
        """Whether a turn ends with no `TurnEnd`: with its call, or for want of pause heads."""
        if heard.chunk and heard.chunk.text:
            self._last_text = heard.seconds
        quiet = heard.seconds - self._last_text - _LONG_WORD
        is_over = heard.chunk is None or bool(without_heads and quiet >= without_heads.silence)
        return is_over and self._turns.is_open

    def _end_turn(self, time: float) -> None:
        self._turns.commit(time)
        self._turns.complete()
