"""Makes the calls of one transcription: a single one, or one for each channel or part."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from antiphon.audio.source import AudioSource
from antiphon.calls.audio_call import AudioCall, AudioCallOptions
from antiphon.calls.context import CallContext
from antiphon.calls.feeder import MarkerFeeder
from antiphon.errors import Busy
from antiphon.results import Chunk, Event
from antiphon.transcription.transcriber import Transcriber
from antiphon.transcription.turns import TurnRule
from antiphon.transport.priority import Priority
from antiphon.transport.routing import Route


class Progress(NamedTuple):
    """What has been heard since the last report."""

    chunk: Chunk | None
    events: list[Event]
    seconds: float  # transcribed so far
    settled: float  # the time before which no more words will start


class Recognizer:
    """A speech-to-text model and its codec, with the options that all the calls share."""

    def __init__(
        self,
        context: CallContext,
        call_id: str,
        lm: Route,
        options: AudioCallOptions,
        turns: TurnRule | bool | None,
    ) -> None:
        Transcriber.for_model(lm.info, turns)  # which refuses what the model cannot do
        self.slots = lm.info.slots.total  # of one replica
        self.max_frames = options.max_frames
        self.new_pipeline = partial(context.new_pipeline, call_id)
        self._context = context
        self._lm = lm
        self._options = options
        self._turns = turns
        self._opening = asyncio.Lock()  # which is fair, so the calls open in order
        self._open_calls = 0
        self._one_ended = asyncio.Event()

    async def hear(
        self, source: AudioSource, priority: Priority, takes_turns: bool = False
    ) -> AsyncGenerator[Progress, None]:
        """One call. If it `takes_turns` and the server is full, it waits for another to end."""
        transcriber = Transcriber.for_model(self._lm.info, self._turns)
        async with AsyncExitStack() as stack:
            call = await (self._open_in_turn if takes_turns else self._open)(stack, priority)
            async for chunk in call.chunks(MarkerFeeder(self._lm.info, source, transcriber)):
                events = transcriber.push(chunk)
                yield Progress(chunk, events, transcriber.seconds, transcriber.settled)
        yield Progress(None, transcriber.finish(), transcriber.seconds, transcriber.settled)

    async def _open(self, stack: AsyncExitStack, priority: Priority) -> AudioCall:
        async with AsyncExitStack() as opening:
            pipeline = await opening.enter_async_context(self.new_pipeline(priority))
            call = AudioCall(pipeline, await self._context.codec(), self._lm, self._options)
            await call.open()
            self._open_calls += 1
            stack.callback(self._count_end)
            stack.push_async_exit(opening.pop_all())
            return call

    async def _open_in_turn(self, stack: AsyncExitStack, priority: Priority) -> AudioCall:
        async with self._opening:
            while True:
                self._one_ended.clear()
                try:
                    return await self._open(stack, priority)
                except Busy:
                    if not (self._open_calls or self._one_ended.is_set()):
                        raise
                await self._one_ended.wait()

    def _count_end(self) -> None:
        self._open_calls -= 1
        self._one_ended.set()
