"""Finds the gaps between live callers' frames, in which bulk work delays nobody."""

import math
from typing import Any

from antiphon_runtime.scheduling.budget import TimeBudget
from antiphon_runtime.scheduling.leases import Lease
from antiphon_runtime.scheduling.pace import Stalls

_OVERDUE = 0.025  # seconds for which a late frame is still waited for
# Bulk work keeps clear of both ends of a gap, since the next frame may be early, and the frames'
# other stages may share the CPU. Each margin is a share of the gap, up to some seconds.
_MARGIN, _LONGEST_MARGIN = 0.2, 0.012
_REST = 0.75  # of a bulk step's time, for which the device then stays free for unforeseen frames


class LiveTraffic:
    """The live streams of all the pools that share a device. The batcher's lock guards it."""

    def __init__(self) -> None:
        self.leases: set[Lease[Any, Any]] = set()
        self.stalls, self.budget = Stalls(), TimeBudget()
        self.busy_seconds = 0.0  # in all steps so far
        self._stepped_at = self._rests_until = -math.inf

    def is_active(self, now: float) -> bool:
        """Whether any stream is keeping real time. Otherwise bulk work has the device to itself."""
        return any(lease.pace.is_real_time(now) for lease in self.leases)

    def note_step(self, start: float, end: float, is_live: bool) -> None:
        self.busy_seconds += end - start
        if is_live:
            self._stepped_at = end
        else:
            self._rests_until = end + _REST * (end - start)

    def next_gap(self, now: float, seconds: float) -> tuple[float, float]:
        """When a gap of at least that length may start, and end.

        A start later than `now` is only the time to ask again.
        """
        expected = (s.pace.next_frame_at for s in self.leases if s.pace.is_real_time(now))
        due = min((time for time in expected if time + _OVERDUE > now), default=math.inf)
        margin = min(_MARGIN * max(0, due - self._stepped_at), _LONGEST_MARGIN)
        start = max(now, self._rests_until, self._stepped_at + margin)
        if start + seconds > due - margin:
            return due + _OVERDUE, due + _OVERDUE
        return start, due - margin
