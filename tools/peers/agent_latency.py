"""Times an agent's answer, from the caller's last sound to our first, stage by stage.

The caller is on a telephone line in real time, the agent answers at once, and the models are the
demo's.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from statistics import median

import numpy as np

from antiphon import FRAME_RATE, AgentCall, AsyncSession, TurnRule
from antiphon.agents.loop import AgentOptions
from antiphon.agents.observer import Observer
from antiphon.audio.output import OutputFormat
from antiphon.audio.source import AudioSource
from antiphon.frames import Samples, frames_covering, silence
from antiphon_runtime.settings import DEMO_CLIP

_TURNS = 9
_PACKET, _PACKET_SECONDS = 160, 0.02  # bytes of mu-law
_LOUD = 0.02  # of full scale
_STAGES = [
    "the pause that the rule waits for",
    "the line's resampler, and the model's delay flushed",
    "the first frame of speech made",
    "the wait for the line's next frame, and quiet before the first sound",
]


async def _question() -> Samples:
    """Five digits, and time for their answer."""
    frames = np.stack([frame async for frame in AudioSource(DEMO_CLIP, None, "pcm16").frames()])
    last = np.flatnonzero(np.abs(frames).max(axis=1) > _LOUD)[-1]
    return np.concatenate([frames[: last + 1], silence(frames_covering(3))])


async def _time_one(session: AsyncSession, speaker: str, question: Samples) -> list[float]:
    """The seconds that each stage of one answer takes."""
    telephone, times = OutputFormat(encoding="mulaw"), dict[str, float]()
    data = b"".join(map(telephone.convert, question))
    last_sound = np.flatnonzero(np.abs(question.ravel()) > _LOUD)[-1] / question.size
    last_sound *= len(question) / FRAME_RATE

    chunks = session.stream(data, encoding="mulaw", model="demo-stt")
    pauses = [chunk.pause[2] > TurnRule.threshold async for chunk in chunks]
    hold = frames_covering(TurnRule.hold)
    ends = range(frames_covering(last_sound), len(pauses))
    rule_is_met = next(end for end in ends if all(pauses[end - hold : end])) / FRAME_RATE

    async def line() -> AsyncIterator[bytes]:
        times["start"] = time.monotonic()
        for count, place in enumerate(range(0, len(data), _PACKET), 1):
            await asyncio.sleep(times["start"] + count * _PACKET_SECONDS - time.monotonic())
            yield data[place : place + _PACKET]

    async def note_first_frame() -> None:
        while not (loop.playback.queue and loop.playback.is_ready):
            await asyncio.sleep(0.001)
        times["made"] = time.monotonic()

    async def agent(call: AgentCall) -> None:
        turn = await anext(call.turns())
        times["turn"] = time.monotonic()
        await asyncio.gather(note_first_frame(), call.say(turn.text.split()[0]))

    options = AgentOptions(encoding="mulaw", output_encoding="mulaw", model=speaker)
    loop = session.agent_loop(agent, line(), None, options, Observer())
    async for chunk in loop.chunks():
        if len(loud := np.flatnonzero(np.abs(chunk.audio) > _LOUD)):
            times.setdefault("sound", time.monotonic() + loud[0] / len(chunk.audio) / FRAME_RATE)
    start, turn, sound = times["start"], times["turn"], times["sound"]
    marks = [start + last_sound, start + rule_is_met, turn, min(times["made"], sound), sound]
    return [after - before for before, after in itertools.pairwise(marks)]


async def _report() -> None:
    question = await _question()
    async with AsyncSession(model=["demo-stt", "demo-tts", "demo"]) as session:
        for speaker in ("demo-tts", "demo"):
            runs = [await _time_one(session, speaker, question) for _ in range(_TURNS)]
            for stage, seconds in zip(_STAGES, zip(*runs, strict=True), strict=True):
                print(f"{speaker}: {1000 * median(seconds):5.0f} ms  {stage}")
            added = [1000 * sum(run[1:]) for run in runs]
            print(f"{speaker}: we add {median(added):.0f} ms, and at worst {max(added):.0f}")


def report() -> None:
    asyncio.run(_report())
