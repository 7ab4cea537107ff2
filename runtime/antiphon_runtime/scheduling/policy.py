"""Chooses what one pool runs next. Urgent frames come first, and all else fits in around them."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from antiphon.frames import FRAME_SECONDS
from antiphon_runtime.scheduling.budget import LATE_AFTER
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.scheduling.leases import Lease
from antiphon_runtime.scheduling.live_traffic import LiveTraffic
from antiphon_runtime.scheduling.pace import CUSHION
from antiphon_runtime.scheduling.ready import Leases, Ready, Yielding

# A step's leases with the most frames that it may take of each; or one lease, for its next chunk.
Work: TypeAlias = tuple[Leases, int] | Lease[Any, Any]

_SLOWDOWN = 1.25  # by which yielding rows may always multiply an urgent step's time
_LONGEST_LIVE_FRAME = 0.06  # seconds, from its coming to its answer, that they may bring it to
_GAP_STEP = 0.01  # seconds that a step in a gap may take, if the smallest takes under half of that
_LONGEST_PREFILL_WAIT = 0.5  # seconds between the chunks of a prompt or a replay


class Policy:
    """A pool's leases that have work, and the choice among them. The batcher's lock guards it."""

    def __init__(
        self,
        leases: Mapping[int, Lease[Any, Any]],
        costs: StepCosts,
        traffic: LiveTraffic,
        bulk_frames: int,
    ) -> None:
        self._leases, self._costs, self._traffic = leases, costs, traffic
        self._bulk_frames = bulk_frames
        self._urgent, self._yielding = Ready(), Yielding()
        self._preparing: Leases = []
        self._stepped_last = self._isolated_last = False
        self._prepared_at = -math.inf
        self._spare, self._spare_at = 0.0, 0.0  # seconds that yielding rows may add, and as of when

    def add_ready(self, lease: Lease[Any, Any], now: float) -> bool:
        """Takes a lease that has a frame, and says whether that could start a step."""
        is_urgent = lease.isolated_frames or (lease.inbox[0].urgent_at <= now and not lease.is_bulk)
        lease.is_ready, lease.ready_since = True, now
        count = (self._urgent if is_urgent else self._yielding).add(lease)
        return count == 1 or not is_urgent or count + len(self._yielding) >= len(self._leases)

    def add_preparing(self, lease: Lease[Any, Any], first: bool, now: float) -> None:
        lease.ready_since = now
        self._preparing.insert(0 if first else len(self._preparing), lease)

    def remove(self, lease: Lease[Any, Any]) -> None:
        if lease.is_ready:
            lease.is_ready = False
            del (self._urgent if lease.slot in self._urgent else self._yielding)[lease.slot]
        elif lease in self._preparing:
            self._preparing.remove(lease)

    @property
    def lacks_frames(self) -> bool:
        """Whether an urgent step now would leave out a stream that has no frame yet."""
        return bool(self._urgent) and not self._has_all_frames()

    def due(self, now: float) -> float:
        """The earliest time at which there may be work."""
        if self._preparing and self._urgent_prefill(now):
            return now
        if self._urgent:
            return self._burst_end(self._urgent)
        if not (waiting := (*self._yielding.values(), *self._preparing)):
            return math.inf
        urgent_at = min(lease.urgent_at for lease in waiting)
        return min(urgent_at, self._gap(now)[0], self._yielding.starves_at, self._chunk_at(now))

    def urgent_work(self, now: float) -> Work | None:
        for lease in [one for one in self._yielding.values() if one.urgent_at <= now]:
            self.remove(lease)
            self.add_ready(lease, now)
        if self._preparing and (prefill := self._urgent_prefill(now)):
            return self._chunk(prefill, now)
        if self._urgent:
            return self._urgent_step(now) if self._burst_end(self._urgent) <= now else None
        if self._yielding.starves_at <= now:
            return self._yielding_step(_SLOWDOWN * self._costs.seconds(1), now)
        return None

    def is_nearly_due(self, now: float) -> bool:
        """Whether a frame that yields would be urgent by the next gap, if it missed this one."""
        return any(lease.urgent_at <= now + FRAME_SECONDS for lease in self._yielding.values())

    def spare_work(self, now: float) -> Work | None:
        """What to run, given that no pool has anything urgent. Chunks and steps alternate."""
        start, end = self._gap(now)
        if self._chunk_at(now) <= now and (self._stepped_last or start > now):
            return self._chunk(min(self._preparing, key=lambda lease: lease.due), now)
        if start > now:
            return None
        if self._traffic.is_active(now):
            return self._yielding_step(min(end - now, self._short_step), now)
        # Whoever is to listen next waits for the step under way, and then for each of its stages.
        if any(lease.pace.is_speech for lease in self._yielding.values()):
            return self._yielding_step(self._short_step, now)
        return self._yielding_step(CUSHION / 4 if self._traffic.leases else math.inf, now)

    @property
    def _short_step(self) -> float:
        return max(_GAP_STEP, 2 * self._costs.seconds(1))

    def _has_all_frames(self) -> bool:
        return len(self._urgent) + len(self._yielding) >= len(self._leases)

    def _burst_end(self, ready: Ready) -> float:
        return 0 if self._has_all_frames() else ready.burst_end(self._costs.seconds(len(ready)))

    def _gap(self, now: float) -> tuple[float, float]:
        """When a step of yielding frames alone may start, and by when it must end."""
        if self._urgent or not self._yielding:
            return math.inf, math.inf
        if self._traffic.is_active(now):
            return self._traffic.next_gap(now, self._costs.seconds(1))
        return self._burst_end(self._yielding), math.inf

    def _chunk_at(self, now: float) -> float:
        """When a chunk that is not urgent may start."""
        if self._urgent or not self._preparing:
            return math.inf
        if not self._traffic.is_active(now):
            return now
        return min(self._traffic.next_gap(now, self._costs.chunk)[0], self._chunk_starves_at)

    @property
    def _chunk_starves_at(self) -> float:
        oldest = min(lease.ready_since for lease in self._preparing)
        return max(oldest, self._prepared_at) + _LONGEST_PREFILL_WAIT

    def _urgent_prefill(self, now: float) -> Lease[Any, Any] | None:
        """A live stream's prefill gets a chunk after each step, unless that would make one late."""
        lease = min(self._preparing, key=lambda lease: max(now, lease.urgent_at))
        if self._chunk_starves_at <= now and self._stepped_last:
            return lease
        if lease.urgent_at > now:
            return None
        if self._urgent:
            since = min(other.inbox[0].since for other in self._urgent.values())
            step = self._costs.seconds(len(self._leases), len(self._leases))
            answered_at = now + (self._costs.chunk or step) + step
            if not self._stepped_last or answered_at > since + LATE_AFTER:
                return None
        return lease

    def _chunk(self, lease: Lease[Any, Any], now: float) -> Work:
        self._stepped_last, self._prepared_at = False, now
        self._preparing.remove(lease)
        return lease

    def _urgent_step(self, now: float) -> Work:
        """A step of all the urgent leases, and of the yielding ones that it can take along.

        Isolated leases are left out. While any is ready, every other step goes to the one that has
        waited longest.
        """
        self._stepped_last = True
        batch = [lease for lease in self._urgent.values() if not lease.isolated_frames]
        self._isolated_last = len(batch) < len(self._urgent) and not (batch and self._isolated_last)
        if self._isolated_last:
            batch = [next(lease for lease in self._urgent.values() if lease.isolated_frames)]
        elif self._yielding and (more := self._yielding.first(self._rows_to_add(batch, now))):
            self._yielding.stepped_at = now
            batch += more
        most = self._bulk_frames // len(batch)
        if most > 1 and len(batch) < len(self._traffic.leases) and self._traffic.is_active(now):
            overdue = int((now - max(lease.due for lease in batch)) / FRAME_SECONDS)
            most = min(most // 4, 1 + overdue)  # another stream's next frame may come at any moment
        return batch, most

    def _rows_to_add(self, batch: Leases, now: float) -> int:
        costs, oldest = self._costs, min(lease.ready_since for lease in batch)
        alone = costs.seconds(len(batch))
        cheap = min((_SLOWDOWN - 1) * alone, oldest + _LONGEST_LIVE_FRAME - now - alone)
        # Time that live streams leave unused is saved up, as it may take a few frames to buy a row.
        budget, row = self._traffic.budget, costs.per_stream
        has_gaps = self._traffic.is_active(now) and not budget.is_crowded
        spare = 0 if has_gaps else budget.spare
        earned = spare * (now - self._spare_at) / FRAME_SECONDS
        self._spare, self._spare_at = min(self._spare + earned, max(spare, row * bool(spare))), now
        rows = min(len(self._yielding), int(max(cheap, self._spare) / row))
        self._spare = max(0, self._spare - rows * row)
        return max(rows, self._yielding.starves_at <= now)

    def _yielding_step(self, seconds: float, now: float) -> Work:
        self._stepped_last, self._yielding.stepped_at = True, now
        size = max(1, self._costs.frames_within(seconds))
        batch = self._yielding.first(size)
        return batch, min(size, self._bulk_frames) // len(batch)
