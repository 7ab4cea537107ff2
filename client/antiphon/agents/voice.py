"""Makes the audio of what an agent says, with a text-to-speech or a dialogue model."""

import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator

from antiphon.agents.playback import Playback
from antiphon.agents.reciting import recite
from antiphon.agents.utterance import Utterance
from antiphon.audio.output import OutputFormat
from antiphon.calls.context import CallContext
from antiphon.calls.needs import voice_need
from antiphon.calls.speech_call import speak
from antiphon.calls.tenant import is_counted
from antiphon.errors import Busy, Idle, InvalidInput, Unavailable
from antiphon.results import Chunk
from antiphon.tasks import Changes, until_first_ends
from antiphon.transport.priority import Priority
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon.v1.speech_pb2 import SpeakConfig

_AHEAD = 25  # frames by which the audio may be ahead of the playback
_RETRY = 0.2  # seconds
# Models hold the last words back until more come. If none do for this many seconds, the text so far
# is spoken by itself: sooner if it ends a clause.
_STALL_AT_CLAUSE, _STALL_AT_WORD = 0.25, 1.0
_ENDS_CLAUSE = re.compile(r"(?:\D[,;:.!?…。]|[,;:.!?]\s)\W*\Z")
_FIRST_CLAUSE = re.compile(r"[^.!?<`]{0,200}?\S\s+\S{0,40}[^\W\d][,;:—]\s")


class Voice:
    """Keeps one stream open for the next text, which holds its slot and saves its start-up."""

    def __init__(
        self,
        context: CallContext,
        model: str | None,
        call_id: str,
        changes: Changes,
        playback: Playback,
    ) -> None:
        self.is_open = False  # whether it has got its slots
        self._context, self._name, self._call_id = context, model, call_id
        self._changes, self._playback = changes, playback
        self._utterance: Utterance | None = None  # that the open stream speaks
        self._spoken = 0  # characters of it that must not be sent again

    def change(self, model: str | None, voice: str | os.PathLike[str] | None) -> None:
        """Uses another model or voice, from the next text on."""
        if (model, voice) != (self._name, (own := self._context).options.voice):
            self._name = model
            self._context = CallContext(own.deployment, own.options.given | {"voice": voice})
            self._changes.notify()

    async def run(self, reserves_slot: bool) -> None:
        is_counted.set(False)  # as only what is played counts
        await self._changes.until(lambda: reserves_slot or self._playback.to_make)
        give_up_at, patience = math.inf, (await self._context.codec()).resume_timeout
        while True:
            try:
                await self._run_stream()
                give_up_at = math.inf
            except Idle:  # the agent has long been silent
                await self._changes.until(lambda: self._playback.to_make)
            except (Busy, Unavailable):
                if not self.is_open or time.monotonic() > give_up_at:
                    raise
                await self._changes.until(lambda: self._playback.to_make)
                give_up_at = min(give_up_at, time.monotonic() + patience)
                await asyncio.sleep(_RETRY)

    async def _run_stream(self) -> None:
        """Runs a stream until it ends, or until it is not wanted any more."""
        context = self._context

        def is_unwanted() -> bool:
            return self._utterance.is_over if self._utterance else self._context is not context

        try:
            await until_first_ends(self._make(), self._changes.until(is_unwanted))
        finally:
            if utterance := self._utterance:
                utterance.sent, utterance.is_being_made, self._utterance = self._spoken, False, None
                self._changes.notify()

    async def _make(self) -> None:
        own = self._context.options
        need = voice_need(self._name, own.voice, own.prompt)
        self.model = (await self._context.route(need)).info
        try:
            async with contextlib.aclosing(self._chunks()) as chunks:
                async for chunk in chunks:
                    await self._add(chunk)
        except InvalidInput as refusal:
            if not self._utterance:
                raise
            self._utterance.refusal = refusal
        self._spoken = self._utterance.sent if self._utterance else 0

    def _chunks(self) -> AsyncGenerator[Chunk, None]:
        context, model, text = self._context, self.model, self._text()
        if model.kind == MODEL_KIND_DIALOGUE:
            return recite(context, text, model, self._call_id)
        return speak(
            context, text, SpeakConfig(), OutputFormat(), Priority.LIVE, model.model, self._call_id
        )

    async def _add(self, chunk: Chunk) -> None:
        if utterance := self._utterance:
            self._spoken = utterance.sent
            is_dialogue = self.model.kind == MODEL_KIND_DIALOGUE
            utterance.add(chunk.audio, chunk.text if is_dialogue else chunk.source)
            self._changes.notify()
            await self._changes.until(lambda: utterance.frames_left < _AHEAD)

    async def _text(self) -> AsyncIterator[str]:
        """The next utterance's text as it is written, up to its end or to a stall."""
        self.is_open = True
        self._changes.notify()
        while not (utterance := self._playback.to_make):
            await self._changes.until(lambda: self._playback.to_make)
        self._utterance, self._spoken, utterance.is_being_made = utterance, utterance.sent, True
        # Pocket TTS waits for a whole sentence, so the first clause is given as a text of its own.
        speech = self.model.speech
        cuts_clause = (
            not utterance.sent and self.model.HasField("speech") and not speech.times_words
        )

        def has_more() -> bool:
            return utterance.is_written or utterance.sent < len(utterance.written)

        while True:
            text, start, is_last = utterance.written, utterance.sent, utterance.is_written
            if cuts_clause and not is_last and (clause := _FIRST_CLAUSE.match(text)):
                text, is_last = text[: max(start, clause.end())], True
            utterance.sent = len(text)
            yield text[start:]
            if is_last or not await self._changes.until(has_more, _stall_after(text)):
                return


def _stall_after(text: str) -> float:
    if _ENDS_CLAUSE.search(text[-20:]):
        return _STALL_AT_CLAUSE
    return _STALL_AT_WORD if text[-1].isspace() else math.inf
