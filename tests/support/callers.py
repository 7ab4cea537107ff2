"""What the tests of agents share: the sounds that a caller makes, and a caller in Python."""

import asyncio
import contextlib
import functools

import numpy as np
import soundfile

from antiphon import AsyncSession, Word
from helpers import ROOT

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def quiet(seconds):
    return np.zeros((round(12.5 * seconds), 1920), np.float32)


def _framed(samples):
    return np.pad(samples, (0, -len(samples) % 1920)).reshape(-1, 1920).astype(np.float32)


@functools.cache
def spoken(words):
    clips = (ROOT / "tests" / "clips" / f"{DIGITS.index(word)}.flac" for word in words.split())
    return _framed(np.concatenate([np.pad(soundfile.read(c)[0], (0, 4800)) for c in clips]))


def key_tone(seconds=0.3):
    time = np.arange(round(24_000 * seconds)) / 24_000
    tone = 0.2 * (np.sin(2 * np.pi * 770 * time) + np.sin(2 * np.pi * 1336 * time))
    return _framed(np.pad(tone, (700, 0)))


def beep(seconds=0.4):
    return _framed(np.pad(0.3 * np.sin(0.26 * np.arange(round(24_000 * seconds))), (700, 0)))


def hiss(seconds=0.3):
    return _framed(0.05 * np.random.default_rng(0).standard_normal(round(24_000 * seconds)))


def is_loud(samples):
    return bool(np.abs(samples).max() > 0.03)


def digits_in(audio, stt, **options):
    events = stt.session().transcribe(audio, **options)
    return " ".join(event.text for event in events if isinstance(event, Word))


class Caller:
    """Sends an agent a frame, and takes one. `echo` is how much of that leaks into the line."""

    def __init__(self, line, chunks, echo):
        self._line, self._chunks, self._echo = line, chunks, echo
        self.chunks, self.has_ended = [], False

    @property
    def audio(self):
        return np.concatenate([chunk.audio for chunk in self.chunks])

    @property
    def text(self):
        return " ".join("".join(chunk.text for chunk in self.chunks).split())

    def put(self, item):
        self._line.put_nowait(item)

    async def send(self, *sounds):
        for frame in np.concatenate(sounds):
            if self._echo and len(self.chunks) > 2:
                past = np.concatenate([chunk.audio for chunk in self.chunks[-3:]])
                frame = frame + self._echo * past[777 : 777 + 1920]
            self.put(frame)
            if not (chunk := await anext(self._chunks, None)):
                self.has_ended = True
                return
            self.chunks.append(chunk)

    async def listen_until(self, condition):
        for _ in range(400):
            await self.send(quiet(0.08))
            if condition():
                return
        raise AssertionError(f"the condition never came true, after {self.text!r}")

    async def hear(self, words):
        await self.listen_until(lambda: self.text.endswith(words))

    async def hang_up(self):
        self.put(None)
        self.chunks += [chunk async for chunk in self._chunks]


@contextlib.asynccontextmanager
async def calling(services, agent, echo=0, session_options=None, **options):
    async def line():
        while (item := await items.get()) is not None:
            yield item

    items = asyncio.Queue()
    async with (
        AsyncSession(services.codec, services.lm, **session_options or {}) as session,
        contextlib.aclosing(session.run_agent(agent, line(), **options)) as chunks,
    ):
        yield Caller(items, chunks, echo)
