"""Shares a device's time out among live streams. It knows neither the clock nor any lease.

Streams that wait are stepped together. So all of them stay on time for as long as one step of each
pool, with all its streams in it, fits in a frame's 80 ms.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from antiphon.frames import FRAME_SECONDS

# New calls must fit in less than a frame, with each stream counted above its cost. That leaves time
# for uneven steps, and for calls that must leave another replica.
_FOR_NEW_CALLS, _HEADROOM = 0.95 * FRAME_SECONDS, 1.15
LATE_AFTER = 2 * FRAME_SECONDS  # from a frame's coming to its answer
_CROWDED = 0.6  # of a frame's time


@dataclass(frozen=True)
class Claim:
    """What one pool's live streams take of the device, in seconds for each frame."""

    pool: str
    streams: int
    fixed: float
    per_stream: float
    has_bulk: bool = False
    needs: Sequence[str] = ()  # the codec's pools, in each of which its calls have a stream too
    cores: float = 1.0  # the share of the device that its steps use
    ahead: int = 0  # of its streams, those that are ahead of real time, and so can wait for a gap
    is_steady: bool = True  # False on a CPU, where other programs move even the fixed cost

    def seconds(self, headroom: float) -> float:
        fixed = self.fixed if self.is_steady else headroom * self.fixed
        return fixed + headroom * self.streams * self.per_stream if self.streams else 0


@dataclass(frozen=True)
class Neighbour:
    """Another process on the same device."""

    claims: Sequence[Claim] = ()
    busy: float = 0.0  # the share of the device that it has lately used, out of turn


@dataclass
class TimeBudget:
    """The claims on one device: those of this process's pools, and those of its neighbours."""

    pools: list[Callable[[], Claim]] = field(default_factory=list)
    neighbours: Sequence[Neighbour] = ()

    @property
    def claims(self) -> list[Claim]:
        return [claim() for claim in self.pools]

    def seconds(self, more: Mapping[str, int], headroom: float = 1) -> float:
        """The time that live streams would take of each frame, with `more` in this process."""
        own = [replace(c, streams=c.streams + more.get(c.pool, 0)) for c in self.claims]
        every = _with_streams_to_come([*own, *self._others])
        return max(
            sum(claim.seconds(headroom) for claim in own),
            sum(claim.cores * claim.seconds(headroom) for claim in every),
        )

    def admits(self, more: Mapping[str, int], is_resumed: bool, chunk: float) -> bool:
        """Whether all would stay on time, with these streams and a prefill's chunks among them."""
        needed = self.seconds(more)
        if needed <= self.seconds({}):  # an LM here has counted them already
            return True
        if is_resumed:
            return needed <= FRAME_SECONDS
        # A frame may wait for a round of steps and a chunk, and then takes its own round.
        return self.seconds(more, _HEADROOM) <= _FOR_NEW_CALLS and 2 * needed + chunk <= LATE_AFTER

    def room(self, each: Mapping[str, int]) -> int:
        """How many more calls would fit that each bring these streams. Below 0 if it is over."""
        twice = {pool: 2 * streams for pool, streams in each.items()}
        one, two = self.seconds(each, _HEADROOM), self.seconds(twice, _HEADROOM)
        return 1 + math.floor((_FOR_NEW_CALLS - one) / max(two - one, 1e-6))

    @property
    def is_crowded(self) -> bool:
        """Whether live steps leave no gaps.

        Streams that come at different moments get a step each, until there is no time for that.
        """
        every = [*self.claims, *self._others]
        unbatched = sum(c.cores * (c.streams - c.ahead) * (c.fixed + c.per_stream) for c in every)
        return unbatched >= _CROWDED * FRAME_SECONDS

    @property
    def spare(self) -> float:
        """The seconds of each frame that one pool may give to bulk work."""
        spare = max(0, _FOR_NEW_CALLS - self.seconds({}, _HEADROOM))
        return spare / max(1, sum(claim.has_bulk for claim in [*self.claims, *self._others]))

    @property
    def uncontended(self) -> float:
        """The share of a step's time that it would have taken without the neighbours.

        Their time is in their own claims, and must not be counted again as slowness here.
        """
        return 1 - min(1, sum(neighbour.busy for neighbour in self.neighbours)) / 2

    @property
    def _others(self) -> list[Claim]:
        return [claim for neighbour in self.neighbours for claim in neighbour.claims]


def _with_streams_to_come(claims: list[Claim]) -> list[Claim]:
    """A call opens its LM's stream first. This adds the codec's streams that have yet to follow."""
    missing = Counter[str]()
    for claim in claims:
        missing.update(dict.fromkeys(claim.needs, claim.streams))
        missing[claim.pool] -= claim.streams
    return [replace(c, streams=c.streams + max(0, missing.pop(c.pool, 0))) for c in claims]
