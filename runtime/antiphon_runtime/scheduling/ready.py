"""The leases that have frames to step: the urgent ones, and those that yield to them."""

import heapq
import math
from typing import Any, TypeAlias

from antiphon.frames import FRAME_SECONDS
from antiphon_runtime.scheduling.leases import Lease

Leases: TypeAlias = list[Lease[Any, Any]]

# Frames often come in a burst, as from one step of the codec, and a step costs nearly as much for
# one row as for several. So while some stream is not ready, a step waits for the burst to end.
_BURST_GAP = 0.1  # of a step's duration: a silence this long ends a burst
_SHORTEST_BURST_GAP, _LONGEST_BURST_GAP = 0.0005, 0.005  # seconds
_LONGEST_BURST = 4  # gaps
# A stream that yields still gets a step after this many seconds without one, for its pool or for
# itself. Otherwise its call's other streams would time out.
_POOL_STARVED, _STREAM_STARVED = 0.5, 15.0
_LONGEST_LEAD = 4.0  # seconds; streams that are further ahead than this simply take turns


class Ready(dict[int, Lease[Any, Any]]):
    """Prepared leases that have frames, by slot, the oldest first."""

    _burst_start = _burst_end = 0.0

    def add(self, lease: Lease[Any, Any]) -> int:
        """Takes a lease, and says how many there now are."""
        self[lease.slot] = lease
        self._burst_end = lease.ready_since
        if (count := len(self)) == 1:
            self._burst_start = lease.ready_since
        return count

    def burst_end(self, step_seconds: float) -> float:
        """When to step, if other streams' frames may still come."""
        gap = min(max(_BURST_GAP * step_seconds, _SHORTEST_BURST_GAP), _LONGEST_BURST_GAP)
        return min(self._burst_end + gap, self._burst_start + _LONGEST_BURST * gap)


class Yielding(Ready):
    """Bulk leases, and live ones that are ahead of real time."""

    stepped_at = 0.0

    @property
    def starves_at(self) -> float:
        """When a frame must run, whether or not urgent frames leave room for it."""
        if not self:
            return math.inf
        since = next(iter(self.values())).ready_since
        for_pool = max(self.stepped_at, since) + _POOL_STARVED
        for_stream = max(since + _STREAM_STARVED, self.stepped_at + FRAME_SECONDS)
        return min(for_pool, for_stream)

    def first(self, count: int) -> Leases:
        """Those with the least lead on real time, such as the listeners with least in hand."""
        return heapq.nsmallest(count, self.values(), key=_turn)


def _turn(lease: Lease[Any, Any]) -> float:
    """Being behind earns no more turns, or a file that had waited would then stop the others."""
    return lease.ready_since + min(max(0, lease.due - lease.ready_since), _LONGEST_LEAD)
