"""Transcribes each channel of a recording as a speaker, and merges their words by time."""

import asyncio
import contextlib
import math
import threading
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Any

from antiphon.audio.channels import Block
from antiphon.audio.readers import FileView
from antiphon.audio.source import AudioSource, Recording
from antiphon.calls.pipeline import Pipeline
from antiphon.calls.recognizer import Progress
from antiphon.errors import InvalidInput
from antiphon.options import checked_text
from antiphon.results import Event, Marker, Word
from antiphon.transcription.labels import labelled

MOST_SPEAKERS = 16

_LONGEST_NAME = 40  # characters
_BLOCKS_AHEAD = 8  # by which one channel of live audio may lead another


def checked_names(split: bool | Sequence[str]) -> list[str]:
    """A name for each channel that there may be. Those that `split` leaves out are numbered."""
    if isinstance(split, str) or not isinstance(split, bool | Sequence):
        raise InvalidInput("split must be True, or a list with a name for each channel")
    given = [] if isinstance(split, bool) else split
    names = [" ".join(checked_text("a speaker's name", name).split()) for name in given]
    names += [f"Speaker {number + 1}" for number in range(len(names), MOST_SPEAKERS)]
    if len(set(names)) < len(names) or not all(0 < len(name) <= _LONGEST_NAME for name in names):
        raise InvalidInput(f"speakers need different names, of 1 to {_LONGEST_NAME} characters")
    return names


def check_one_choice(channel: int | None, split: object) -> None:
    if channel and split:
        raise InvalidInput("either choose a channel or split the channels, not both")


async def stored_channels(whole: AudioSource) -> list[AudioSource]:
    """A source for each channel. Each reads by itself, so they need not all have a slot at once."""
    recording = whole.recording
    audio: Any = recording.audio
    is_open, lock = hasattr(audio, "read"), threading.Lock()
    start = audio.tell() if is_open else 0

    def source(channel: int | None) -> AudioSource:
        own: Any = FileView(audio, start, lock) if is_open else audio
        on_warning = recording.on_warning if channel == 1 else lambda _: None
        choice = replace(recording, audio=own, channel=channel, on_warning=on_warning)
        return AudioSource(choice, *whole.format)

    async with contextlib.aclosing(source(None).blocks()) as blocks:
        _, count = await _count_channels(blocks)
    return [source(channel) for channel in range(1, count + 1)]


async def live_channels(source: AudioSource, pipeline: Pipeline) -> list[AudioSource]:
    """A source for each channel of audio that can be read only once. All must be read together."""
    blocks = source.blocks()
    first, count = await _count_channels(blocks)
    queues: list[asyncio.Queue[Any]] = [asyncio.Queue(_BLOCKS_AHEAD) for _ in range(count)]

    async def share(item: object) -> None:
        for queue in queues:
            await queue.put(item)

    async def share_all() -> None:
        async with contextlib.aclosing(blocks):
            for item in first:
                await share(item)
            async for item in blocks:
                await share(_not_a_marker(item))
        await share(None)

    async def take(queue: asyncio.Queue[Any]) -> AsyncGenerator[Any, None]:
        while (item := await queue.get()) is not None:
            yield item

    pipeline.start(share_all())
    choices = [Recording(take(queue), channel=number) for number, queue in enumerate(queues, 1)]
    return [AudioSource(choice, None, "pcm16") for choice in choices]


async def _count_channels(blocks: AsyncGenerator[Any, None]) -> tuple[list[Any], int]:
    """Reads as far as the first samples. Gives what it read, and how many channels those have."""
    read = []
    async for item in blocks:
        if isinstance(item, Block) and not item.samples.size:
            continue
        read.append(_not_a_marker(item))
        if isinstance(item, Block):
            if (count := len(item.samples)) > MOST_SPEAKERS:
                raise InvalidInput(f"at most {MOST_SPEAKERS} channels can be split, not {count}")
            return read, count
    raise InvalidInput("the audio is empty")


def _not_a_marker(item: Any) -> Any:
    if isinstance(item, Marker):
        raise InvalidInput("audio that is split cannot have markers")
    return item


class Merger:
    """Puts the speakers' events in order, and holds each until no earlier word can come."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._waiting: list[deque[tuple[float, Event]]] = [deque() for _ in names]
        self._seconds = [0.0] * len(names)
        self._settled = [0.0] * len(names)

    async def follow(
        self, index: int, call: AsyncGenerator[Progress, None], pipeline: Pipeline
    ) -> None:
        """Delivers what one speaker's call releases. The last call to finish ends the pipeline."""
        async with contextlib.aclosing(call):
            async for _, events, self._seconds[index], self._settled[index] in call:
                for event in map(_not_a_marker, events):
                    time = event.start if isinstance(event, Word) else event.time
                    self._waiting[index].append((time, labelled(event, self._names[index])))
                pipeline.deliver(self._release())
                await pipeline.admit()
        self._settled[index] = math.inf
        pipeline.deliver(self._release())
        if min(self._settled) == math.inf:
            pipeline.end()
        await pipeline.admit()

    def _release(self) -> Progress:
        until, events = min(self._settled), []
        while ready := [queue for queue in self._waiting if queue and queue[0][0] <= until]:
            events.append(min(ready, key=lambda queue: queue[0][0]).popleft()[1])
        return Progress(None, events, round(sum(self._seconds) / len(self._names), 3), until)
