"""Where a stream stands against real time, from which its frames get their deadlines."""

import math
from dataclasses import dataclass
from typing import Any

from antiphon.frames import FRAME_SECONDS
from antiphon.transport.priority import PACED, RUSHING

# A frame is urgent from this long before its place in real time. So a live caller may send in
# clumps, and a listener keeps this much speech in hand.
CUSHION = 1.0  # seconds
_BACKLOG_OF_RESUMED = 30.0  # seconds of audio that may have piled up while a call had no server
_QUIET = 1.0  # seconds without a frame, after which none is expected
_STALL, _AFTER_STALL = 0.3, 0.5  # seconds


@dataclass(slots=True)
class Queued:
    """A frame in a lease's inbox. Times are on the monotonic clock."""

    frame: Any
    urgent_at: float  # before which it yields, like bulk work
    since: float  # from which its delay counts


@dataclass(slots=True)
class Pace:
    """One stream's own clock, on which each frame lasts 80 ms."""

    _came_at: float
    _sent_until: float
    next_frame_at: float
    _plays_at: float = -math.inf
    _ahead_at: float = -math.inf
    is_speech: bool = False  # then the server asks for the frames, and `note_heard` keeps time
    is_played: bool = False  # then frames that come early are still due at their place in time
    is_rushing: bool = False  # until it keeps pace again, it is bulk work
    is_said_to_rush: bool = False  # by its sender, in the newest frame

    @classmethod
    def start(cls, now: float, is_resumed: bool) -> "Pace":
        return cls(now, now - _BACKLOG_OF_RESUMED * is_resumed, now)

    def queue(self, frame: Any, now: float, is_first_waiting: bool, stalls: "Stalls") -> Queued:
        """Gives a frame its place in time. This runs for every frame, so it makes few calls."""
        if not (self.is_speech or stalls.over_at < now <= stalls.begins_at):
            now = stalls.backdate(now, self._came_at + FRAME_SECONDS)
        interval, self._came_at = now - self._came_at, now
        self.next_frame_at = now + (interval if interval < FRAME_SECONDS else FRAME_SECONDS)
        since = plays_at = self._plays_at if self._plays_at > now else now
        if not self.is_speech:
            if is_first_waiting and interval >= PACED:  # whatever lead it built up earlier
                since, self.is_rushing = now, False
                plays_at = plays_at if plays_at < now + CUSHION else now + CUSHION
                self._sent_until = self._sent_until if self._sent_until < now else now
            self._plays_at = plays_at + FRAME_SECONDS
            self._sent_until += FRAME_SECONDS
            if self.is_said_to_rush or self._sent_until > now + RUSHING:
                self.is_rushing = not self.is_played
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
        self.begins_at = math.inf  # unless the streams' loop runs its timer by then, if it has one
        self._began_at = self.over_at = -math.inf  # of the last, with the time to read its frames

    def beat(self, now: float) -> None:
        if now > self.begins_at:
            self._began_at, self.over_at = self.begins_at - _STALL, now + _AFTER_STALL
        self.begins_at = now + _STALL

    def backdate(self, now: float, expected_at: float) -> float:
        """When a frame that is read during or just after a stall probably came."""
        if now > self.begins_at:
            self.beat(now)
        was_held = expected_at > self._began_at - _QUIET
        return min(now, max(self._began_at, expected_at)) if was_held else now
