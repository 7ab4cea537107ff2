"""Where a stream stands against real time, from which its frames get their deadlines."""

import math
from collections import Counter
from typing import Any, NamedTuple

from antiphon.frames import FRAME_SECONDS
from antiphon.transport.priority import PACED, RUSHING

# A frame is urgent from this long before its place in real time. So a live caller may send in
# clumps, and a listener keeps this much speech in hand.
CUSHION = 1.0  # seconds
_BACKLOG_OF_RESUMED = 30.0  # seconds of audio that may have piled up while a call had no server
_QUIET = 1.0  # seconds without a frame, after which none is expected
_STALL, _AFTER_STALL = 0.3, 0.5  # seconds


class Queued(NamedTuple):
    """A frame in a lease's inbox. Times are on the monotonic clock."""

    frame: Any
    urgent_at: float  # before which it yields, like bulk work
    since: float  # from which its delay counts


class Pace:
    """One stream's own clock, on which each frame lasts 80 ms."""

    def __init__(self, now: float, is_resumed: bool) -> None:
        self.is_speech = False  # then the server asks for the frames, and `note_heard` keeps time
        self.is_played = False  # then frames that come early are still due at their place in time
        self.is_rushing = False  # until it keeps pace again, it is bulk work
        self.is_said_to_rush = False  # by its sender, in the newest frame
        self.next_frame_at = self._came_at = now
        self._plays_at = self._ahead_at = -math.inf
        self._sent_until = now - _BACKLOG_OF_RESUMED * is_resumed

    def queue(self, frame: Any, now: float, is_first_waiting: bool, stalls: "Stalls") -> Queued:
        if not self.is_speech:
            now = stalls.backdate(now, self._came_at + FRAME_SECONDS)
        interval, self._came_at = now - self._came_at, now
        self.next_frame_at = now + min(interval, FRAME_SECONDS)
        since = plays_at = max(self._plays_at, now)
        if not self.is_speech:
            if is_first_waiting and interval >= PACED:  # whatever lead it built up earlier
                since, plays_at = now, min(plays_at, now + CUSHION)
                self._sent_until, self.is_rushing = min(self._sent_until, now), False
            self._plays_at = plays_at + FRAME_SECONDS
            self._sent_until += FRAME_SECONDS
            is_rushing = self.is_said_to_rush or self._sent_until > now + RUSHING
            self.is_rushing |= is_rushing and not self.is_played
        if plays_at > now + CUSHION:
            self._ahead_at = now
        return Queued(frame, plays_at - CUSHION, since)

    def note_heard(self, now: float) -> None:
        """Says that a frame of speech has gone to the listener, who plays it after the others."""
        self._plays_at = max(self._plays_at, now) + FRAME_SECONDS

    def is_ahead(self, now: float) -> bool:
        """Whether a frame has lately come before it was urgent."""
        return now <= self._ahead_at + _QUIET

    def is_real_time(self, now: float) -> bool:
        """Whether frames are coming, and none of late has been ahead of real time."""
        return not (self.is_rushing or self.is_ahead(now)) and now < self._came_at + _QUIET


class Stalls:
    """Notices that this process stood still. Frames that waited meanwhile would look punctual."""

    def __init__(self) -> None:
        self.beat_at = math.inf  # when the streams' loop last ran its timer, while it has one
        self._start = self._end = -math.inf

    def beat(self, now: float) -> None:
        if now > self.beat_at + _STALL:
            self._start, self._end = self.beat_at, now
        self.beat_at = now

    def backdate(self, now: float, expected_at: float) -> float:
        """When a frame that is read now probably came."""
        if now > self.beat_at + _STALL:
            self.beat(now)
        was_held = now < self._end + _AFTER_STALL and expected_at > self._start - _QUIET
        return min(now, max(self._start, expected_at)) if was_held else now


class Delays(Counter[int]):
    """How many of a stream's frames were answered after each number of milliseconds."""

    def summary(self) -> dict[str, int]:
        if not self:
            return {}
        seen, ordered = 0, sorted(self.items())
        median = next(ms for ms, count in ordered if 2 * (seen := seen + count) >= self.total())
        return {"median_delay_ms": median, "worst_delay_ms": ordered[-1][0]}
