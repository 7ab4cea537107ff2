"""Decides whether a pool has the time for another live stream."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence

from antiphon.errors import Busy
from antiphon_runtime.scheduling.budget import Claim, TimeBudget
from antiphon_runtime.scheduling.costs import StepCosts

_FOLLOWS_WITHIN = 2.0  # seconds for which time is kept for the decoder that follows an encoder

log = logging.getLogger(__name__)


class Admission:
    """One pool's live streams, as a claim on the device's time. The streams' loop changes it."""

    def __init__(
        self,
        name: str,
        costs: StepCosts,
        budget: TimeBudget,
        count_ahead: Callable[[float], int] = lambda _: 0,
    ) -> None:
        self.name, self.costs, self._count_ahead = name, costs, count_ahead
        self.streams = self.bulk_streams = 0  # in rows
        self.is_enforced = True  # False where the operator has given a slot count
        self.needs: Sequence[str] = ()  # as in a `Claim`
        self.cores, self.is_steady = 1.0, True
        # An encoder's caller usually asks for a decoder next. A burst of them must not take all the
        # time in encoders, and leave none of those calls whole.
        self.follower: Admission | None = None
        self._expected: deque[float] = deque()  # when each reservation for a follower lapses
        self._budget = budget
        budget.pools.append(self.claim)

    def claim(self) -> Claim:
        costs, now = self.costs, time.monotonic()
        costs.forget_if_idle(now)
        streams = self.streams + sum(lapses_at > now for lapses_at in tuple(self._expected))
        seconds = costs.seconds(0), costs.per_stream
        has_bulk, ahead = self.bulk_streams > 0, self._count_ahead(now)
        return Claim(
            self.name, streams, *seconds, has_bulk, self.needs, self.cores, ahead, self.is_steady
        )

    @property
    def room(self) -> int:
        """How many more live calls would stay on time. Below 0 if those here already do not."""
        return self._budget.room(self._streams_of_a_call(1, self.follower))

    @property
    def load(self) -> float:
        """The share of the time budget in use. A step's fixed cost does not count."""
        return self.streams / max(1, self.streams + self.room)

    def admit(self, rows: int, is_resumed: bool, is_followed: bool = True) -> None:
        """Counts a live stream in, or raises `Busy`. An idle server always takes one."""
        follower, now = self.follower if is_followed else None, time.monotonic()
        while self._expected and self._expected[0] <= now:
            self._expected.popleft()
        if self._expected:
            self._expected.popleft()
        elif self.is_enforced:
            self._check(self._streams_of_a_call(rows, follower), is_resumed)
        self.streams += rows
        if follower and self.is_enforced:
            follower._expected.append(now + _FOLLOWS_WITHIN)

    def release(self, rows: int) -> None:
        self.streams -= rows
        while self.follower and len(self.follower._expected) > self.streams:
            self.follower._expected.popleft()

    def _check(self, streams: dict[str, int], is_resumed: bool) -> None:
        if self._budget.admits(streams, is_resumed, self.costs.chunk):
            return
        if any(claim.streams for claim in self._budget.claims):
            raise Busy("another live call would make calls late; try again later, or add a replica")
        needed = 1000 * self._budget.seconds(streams)
        log.warning(
            "this server may not keep up with one caller: a frame of 80 ms takes %.0f", needed
        )

    def _streams_of_a_call(self, rows: int, follower: "Admission | None") -> dict[str, int]:
        return {self.name: rows} | ({follower.name: 1} if follower else {})
