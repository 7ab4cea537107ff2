"""Turns a call's injections and its mute into text tokens that the model is forced to draw."""

import asyncio
import contextlib
from collections import deque
from functools import partial
from typing import NamedTuple

from antiphon.audio.activity import TALK_FRAMES
from antiphon.calls.pipeline import Pipeline
from antiphon.steering import CallControls, QueuedText
from antiphon.transport.replicas import with_retries
from antiphon.transport.routing import Route
from antiphon.transport.servers import Server
from antiphon.v1 import lm_pb2

# While a text is being paced, the model is kept from starting a word that the text would cut.
_MAX_HELD_FRAMES = 6
_LONGEST_START = 1.0  # seconds that a call waits, before it opens, for its first text's pacing


class Forced(NamedTuple):
    """What was forced for one chunk, which takes effect as that chunk is handed over."""

    token: int | None = None
    is_muted: bool = False
    text: QueuedText | None = None
    is_last: bool = False  # of that text's tokens


NOT_FORCED = Forced()


class TextForcer:
    """Decides what to force for each of a call's chunks in turn. It never waits for a server."""

    def __init__(self, pipeline: Pipeline, controls: CallControls, lm: Route) -> None:
        self._controls = controls
        self._lm = lm
        self._call_id = pipeline.call_id
        self._has_text, self._is_paced = asyncio.Event(), asyncio.Event()
        pipeline.start(self._pace_all())

    async def wait_for_first_text(self) -> None:
        """Lets a text that was injected before the call opened start with its first chunk."""
        if self._controls.texts:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_paced.wait(), _LONGEST_START)

    def force(self, caller_is_talking: bool) -> Forced:
        padding = self._lm.info.padding_token
        if self._is_muted:  # injected text waits meanwhile
            return Forced(padding, is_muted=True)
        free = Forced(padding) if self._controls.says_only_injections else NOT_FORCED
        if not self._controls.texts:
            return free
        if caller_is_talking:
            self._interrupt()
        self._controls.prune()
        for text in self._controls.texts:
            if text.tokens is None:
                text.frames_held += 1
                return Forced(padding) if text.frames_held <= _MAX_HELD_FRAMES else free
            if text.tokens:
                text.frames_forced += 1
                return Forced(text.tokens.popleft(), text=text, is_last=not text.tokens)
        return free

    def hand_over(self, forced: Forced) -> bool:
        """Notes that a chunk is going to the caller, and says whether it must be silent.

        Padding stops the speech only at the end of a word, and after the frames in flight.
        """
        if forced.text:
            forced.text.note_handed_over(forced.is_last)
        return forced.is_muted or self._is_muted

    @property
    def _is_muted(self) -> bool:
        return self._controls.is_muted and self._lm.info.output_codebooks > 0

    def _interrupt(self) -> None:
        """If the model is being talked over, drops its text and any more that would yield too."""
        yielding = [text for text in self._controls.texts if text.injection.interruptible]
        if any(text.tokens and text.frames_forced >= TALK_FRAMES for text in yielding):
            for text in yielding:
                if text.tokens is None or text.tokens:
                    text.injection.cancel()

    async def _pace_all(self) -> None:
        """Asks for each injected text's tokens as it comes, beside the frames' own path."""
        loop = asyncio.get_running_loop()
        self._controls.on_injection = partial(loop.call_soon_threadsafe, self._has_text.set)
        try:
            while True:
                self._has_text.clear()
                for text in self._controls.texts:
                    if text.tokens is None and not text.injection.is_over:
                        text.tokens = deque(await self._pace(text.injection.text))
                    self._is_paced.set()
                await self._has_text.wait()
        finally:
            self._controls.on_injection = bool

    async def _pace(self, text: str) -> list[int]:
        """The text's token for each frame. Any replica is asked, as the call's own may be going."""

        async def ask(server: Server) -> list[int]:
            paced = await server.ask("PaceText", lm_pb2.PaceTextRequest(text=text), self._call_id)
            return list(paced.tokens)

        return await with_retries(partial(self._lm.connect, ask), self._lm.resume_timeout)
