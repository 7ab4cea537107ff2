"""Live transcription that outlasts a long gap in its audio.

The services free the slots of a call whose audio has stopped, after their idle timeout. The caller
need not know: its next audio starts another call, whose times go on from those of the last.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from antiphon import SAMPLE_RATE, AsyncSession, Idle, Marker, Word
from antiphon.calls.tenant import is_counted
from antiphon.frames import Samples
from antiphon.results import Event, Heard, retimed
from antiphon.wire.mailbox import Mailbox

Block: TypeAlias = Samples | Marker

_KEPT_SECONDS = 8  # more than any model's delay, with the frames in flight and a word
_READ_AHEAD = 4  # blocks


async def transcribe_live(
    session: AsyncSession, blocks: AsyncIterator[Block], rate: float = SAMPLE_RATE, **options: Any
) -> AsyncGenerator[Heard, None]:
    """As `session.transcribe_frames`, but the services' idle timeout does not end it.

    The first block is asked for only once the first call has its slots.
    """
    line, transcript = _Line(blocks, rate), _Transcript()
    try:
        while True:
            frames = session.transcribe_frames(line.blocks(), rate, **options)
            with contextlib.suppress(Idle):
                async with contextlib.aclosing(frames):
                    async for heard in frames:
                        line.forget_markers(heard.events)
                        yield transcript.place(heard)
                return
            # The text trails the audio, so the last words were still in the model.
            start, audio, markers = line.take_recent()
            words = await asyncio.create_task(_hear_again(session, audio, rate, options))
            yield transcript.end_call(line.seconds, [_later(w, start) for w in words], markers)
            if not await line.has_more():
                return
    finally:
        line.close()


async def _hear_again(
    session: AsyncSession, audio: Samples, rate: float, options: dict[str, Any]
) -> list[Event]:
    """In a task of its own, where the audio does not count as usage a second time."""
    is_counted.set(False)
    events = session.transcribe(audio, rate, bulk=False, **options)
    return [event async for event in events] if len(audio) else []


class _Line:
    """The caller's blocks. A task of its own reads them, as a call that ends cancels its reader."""

    def __init__(self, blocks: AsyncIterator[Block], rate: float) -> None:
        self._source, self._rate = blocks, rate
        self._reader: asyncio.Task[None] | None = None
        self._unread, self._has_room = Mailbox(), asyncio.Event()  # None is the end
        self._markers: deque[Marker] = deque()  # that have not come back
        self._recent: deque[Samples] = deque()
        self._recent_samples = self._samples = 0

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    async def blocks(self) -> AsyncIterator[Block]:
        """The blocks for one call."""
        while (block := await self._next()) is not None:
            if isinstance(block, Marker):
                self._markers.append(block)
            elif len(block):
                self._keep(block)
            yield block

    async def has_more(self) -> bool:
        self._unread.put_first(block := await self._next())
        return block is not None

    def forget_markers(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Marker):
                self._markers.popleft()

    def take_recent(self) -> tuple[float, Samples, list[Marker]]:
        """What a call left unfinished: when its last audio starts, that audio, and its markers."""
        audio = np.concatenate([np.zeros(0, np.float32), *self._recent])
        markers = list(self._markers)
        self._recent, self._recent_samples, self._markers = deque(), 0, deque()
        return self.seconds - len(audio) / self._rate, audio, markers

    def close(self) -> None:
        if self._reader:
            self._reader.cancel()

    def _keep(self, samples: Samples) -> None:
        self._recent.append(samples)
        self._samples += len(samples)
        self._recent_samples += len(samples)
        while self._recent_samples - len(self._recent[0]) > _KEPT_SECONDS * self._rate:
            self._recent_samples -= len(self._recent.popleft())

    async def _next(self) -> Block | None:
        self._reader = self._reader or asyncio.create_task(self._read())
        self._has_room.set()
        block: Block | None = await self._unread.get()
        if block is None:
            self._unread.put(None)  # for whoever asks next
        return block

    async def _read(self) -> None:
        try:
            async for block in self._source:
                self._unread.put(block)
                if len(self._unread) >= _READ_AHEAD:
                    self._has_room.clear()
                    await self._has_room.wait()
            self._unread.put(None)
        except Exception as failure:
            self._unread.put(failure)


class _Transcript:
    """Puts the results of one call after another on one clock."""

    def __init__(self) -> None:
        self._start = 0.0  # of the current call, in seconds
        self._first_frame = self._frames = 0
        self._last_word_end = 0.0

    def place(self, heard: Heard) -> Heard:
        chunk, events = heard.chunk, [_later(event, self._start) for event in heard.events]
        if chunk:
            if self._first_frame:
                chunk = replace(chunk, index=self._first_frame + chunk.index)
            self._frames = chunk.index + 1
        for event in events:
            if isinstance(event, Word):
                self._last_word_end = event.end
        return Heard(chunk, events, self._start + heard.seconds)

    def end_call(self, seconds: float, last_words: list[Event], markers: list[Marker]) -> Heard:
        """Ends a call at `seconds`. Of its last words, those that it gave already are left out."""
        self._start, self._first_frame = seconds, self._frames
        words = (word for word in last_words if isinstance(word, Word))
        new = [word for word in words if (word.start + word.end) / 2 > self._last_word_end]
        return Heard(None, [*new, *markers], seconds)


def _later(event: Event, seconds: float) -> Event:
    if not seconds or isinstance(event, Marker):
        return event
    return retimed(event, lambda time: round(time + seconds, 3))
