"""Cuts a recording in its pauses into parts that overlap, and joins their words again."""

import contextlib
import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

import numpy as np

from antiphon.audio.source import AudioSource
from antiphon.frames import FRAME_RATE, Samples, frames_covering
from antiphon.results import TurnEnd, Word

# A longer part wastes less on overlaps, and takes more memory.
_SHORTEST_PART, _LONGEST_PART = frames_covering(8), frames_covering(40)
_LEAD_IN = frames_covering(1.6)  # that a part hears before its cut, to get its bearings
_TAIL = frames_covering(1.2)  # that it hears after the next cut, to finish a word
_FURTHEST_PAUSE = frames_covering(4)  # from where the cut would best be
_PAUSE_SHAPE = np.hanning(11)  # frames; it favours the middle of a long pause
_QUIETEST = 1e-7  # mean square; anything less is as good a pause

# Two parts may time one word a little differently, so the seam keeps clear of every word's start.
_SEAM_SHIFTS = sorted((0.04 * step for step in range(-8, 9)), key=abs)  # seconds from the cut
_CLEAR = 0.24  # seconds
_SHORTEST_PAUSE = 0.3  # seconds; a later turn end may be due only to the silence after the part

Spoken = list[Word | TurnEnd]


@dataclass(frozen=True)
class Span:
    """Where a part lies in the audio, in seconds."""

    start: float
    cut: float  # where it takes over from the part before
    end: float

    @property
    def own_share(self) -> float:
        """The fraction of it that lies outside its overlaps with other parts."""
        return max(0, self.end - self.cut - _TAIL / FRAME_RATE) / (self.end - self.start)

    def place(self, seconds: float) -> float:
        """Where a moment of the part lies in the audio."""
        return self.start + seconds


async def cut_into_parts(
    source: AudioSource, at_once: int
) -> AsyncGenerator[tuple[Span, Samples], None]:
    """Each part with its samples. It reads no further than it must to find the next pause."""
    held: list[Samples] = []
    first = cut = 0  # the frame that `held` starts at, and that of the last cut
    length = aim = 0.0  # frames

    def part(end: int) -> tuple[Span, Samples]:
        span = Span(first / FRAME_RATE, cut / FRAME_RATE, end / FRAME_RATE)
        return span, np.concatenate(held[: end - first])

    async with contextlib.aclosing(source.frames()) as frames:
        async for frame in frames:
            if not held:  # by now, a file's header has been read
                length = aim = _part_length(source.duration, at_once)
            held.append(frame)
            reach = min(_FURTHEST_PAUSE, int(length / 4))
            if first + len(held) > aim + reach + _TAIL:
                pause = first + _find_pause(held, int(aim) - first, reach)
                yield part(pause + _TAIL)
                del held[: pause - _LEAD_IN - first]
                first, cut, aim = pause - _LEAD_IN, pause, aim + length
    yield part(first + len(held))


def _part_length(duration: float | None, at_once: int) -> float:
    """Frames for each part, such that the last parts fill the batch too."""
    if not duration:
        return _LONGEST_PART
    frames = duration * FRAME_RATE
    count = min(at_once * math.ceil(frames / at_once / _LONGEST_PART), frames // _SHORTEST_PART)
    return frames / count if count else _SHORTEST_PART


def _find_pause(frames: list[Samples], aim: int, reach: int) -> int:
    """The frame in the middle of the best pause. Of two that are as good, the nearer wins."""
    margin = reach + len(_PAUSE_SHAPE) // 2
    powers = np.square(frames[aim - margin : aim + margin + 1]).mean(axis=1)
    decibels = 10 * np.log10(powers + _QUIETEST)
    loudness = np.convolve(decibels, _PAUSE_SHAPE / _PAUSE_SHAPE.sum(), "valid")
    shifts = np.arange(-reach, reach + 1)
    return aim + int(shifts[np.argmin(loudness + np.abs(shifts) / reach)])


def join(before: Spoken, after: Spoken, cut: float, end: float) -> tuple[Spoken, Spoken, float]:
    """What to keep of two parts that overlap until `end`, and the time of the seam between them."""
    starts = [event.start for event in before + after if isinstance(event, Word)]

    def clearance(time: float) -> float:
        return min([_CLEAR, *(abs(start - time) for start in starts)])

    seam = max((cut + shift for shift in _SEAM_SHIFTS), key=clearance)
    late = (i for i, event in enumerate(before) if isinstance(event, Word) and event.start >= seam)
    early = [i for i, event in enumerate(after) if isinstance(event, Word) and event.start < seam]
    before, after = before[: next(late, len(before))], after[max(early, default=-1) + 1 :]

    # Either part may have noticed that the turn ended between them.
    if before and isinstance(before[-1], TurnEnd) and before[-1].time > end - _SHORTEST_PAUSE:
        before.pop()
    if after and isinstance(after[0], TurnEnd) and not (before and isinstance(before[-1], Word)):
        del after[0]
    if before and after and isinstance(last := before[-1], Word):
        following = after[0].start if isinstance(after[0], Word) else after[0].time
        before[-1] = replace(last, end=max(last.start, min(last.end, following)))
    return before, after, seam
