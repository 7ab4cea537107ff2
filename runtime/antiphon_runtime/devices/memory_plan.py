"""Divides one device's memory among the services that share it.

Each service states a `Demand`. Services that start together exchange theirs, and each then works
out the same plan.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from antiphon.errors import StartupError

MAX_DEFAULT_SLOTS = 1024
# On Apple's GPU, even an unused slot takes memory that the computer's other programs could have.
MAX_DEFAULT_MPS_SLOTS = 8
# The share that a service's slots take by default, of the memory left after all the weights.
# A service that starts alone keeps to its share too, so that the other can still join it.
SHARES = {"lm": 0.75, "codec": 0.15}
OFFLOAD_SHARE = 0.9  # an LM that does not fit fills this share of its memory with layers


@dataclass(frozen=True)
class Needs:
    """A service's memory on one device, in bytes."""

    weights: int  # and whatever else does not grow with the callers
    slot: int

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(self.weights + other.weights, self.slot + other.slot)

    def total(self, slots: int) -> int:
        return self.weights + slots * self.slot

    def check(self, slots: int, available: int) -> None:
        if self.total(slots) > available:
            raise StartupError(
                f"not enough memory: the weights and buffers ({gigabytes(self.weights)}) and "
                f"{slots} slots ({gigabytes(self.slot)} each) need {gigabytes(self.total(slots))}, "
                f"but {gigabytes(available)} is available. Lower --slots or --precision, free "
                "memory, or on a GPU, add --cpu-offload"
            )

    def count_slots(self, requested: int | None, available: int, share: float) -> int:
        """Checks the requested slot count, or picks one that takes `share` of the memory left."""
        self.check(requested or 1, available)
        affordable = int((available - self.weights) * share) // max(self.slot, 1)
        return requested or min(max(affordable, 1), MAX_DEFAULT_SLOTS)


@dataclass(frozen=True)
class Demand:
    """What one service asks of the device, before it has loaded anything."""

    service: Literal["codec", "lm"]
    needs: Needs
    available: int  # bytes that it finds free
    slots: int | None = None  # None takes as many as fit
    limit: int | None = None  # bytes that it may take at most
    can_offload: bool = False  # whether it may leave layers on the host
    max_default_slots: int = MAX_DEFAULT_SLOTS


@dataclass(frozen=True)
class Allowance:
    """One service's part of the plan."""

    slots: int
    bytes: int  # the most that it may take without crowding the others out
    offloads: bool = False  # whether it has to leave layers on the host to fit in `bytes`


def plan_memory(demands: Sequence[Demand]) -> list[Allowance]:
    """An allowance for each demand.

    All the LMs get the same number of slots, and a codec gets at least one for every LM slot.
    """
    # Starting a service takes some memory, so the lowest reading is the latest one.
    available = min(demand.available for demand in demands)
    callers = max(demand.slots or 0 for demand in demands) or None
    if offloading := _plan_offload(demands, available, callers or 1):
        return offloading
    slots = _count_slots(demands, available, callers)
    totals = [demand.needs.total(count) for demand, count in zip(demands, slots, strict=True)]
    return [
        Allowance(count, _within_limit(demand, total * available // sum(totals)))
        for demand, count, total in zip(demands, slots, totals, strict=True)
    ]


def _count_slots(demands: Sequence[Demand], available: int, requested: int | None) -> list[int]:
    lms, codecs = ([d for d in demands if d.service == name] for name in ("lm", "codec"))
    weights = sum(demand.needs.weights for demand in demands)
    lm_slot, codec_slot = (sum(d.needs.slot for d in group) for group in (lms, codecs))
    streams = max(len(lms), 1)  # codec slots needed per caller: one for each LM
    share = sum(SHARES[name] for name in {demand.service for demand in demands})
    counts = [
        Needs(weights, lm_slot + streams * codec_slot).count_slots(requested, available, share)
    ]
    counts += [Needs(weights, lm_slot).count_slots(requested, available, SHARES["lm"])]
    counts += [lm.needs.count_slots(requested, lm.limit, SHARES["lm"]) for lm in lms if lm.limit]
    most = min(demand.max_default_slots for demand in demands)
    callers = requested or min(*counts, most)
    codec_slots = streams * callers
    if not requested:  # a codec also has callers that use no LM
        own_share = Needs(weights, codec_slot).count_slots(None, available, SHARES["codec"])
        codec_slots = max(codec_slots, min(own_share, most))
    return [callers if demand.service == "lm" else codec_slots for demand in demands]


def _plan_offload(demands: Sequence[Demand], available: int, callers: int) -> list[Allowance]:
    """Allowances in which the LMs that can offload share the memory that the others leave.

    Returns an empty list if no LM needs to offload.
    """
    streams = callers * max(sum(demand.service == "lm" for demand in demands), 1)
    slots = [callers if demand.service == "lm" else streams for demand in demands]
    totals = [demand.needs.total(count) for demand, count in zip(demands, slots, strict=True)]
    flexible = sum(total for d, total in zip(demands, totals, strict=True) if d.can_offload)
    room, allowances = available - (sum(totals) - flexible), []
    for demand, count, total in zip(demands, slots, totals, strict=True):
        if demand.can_offload:
            size = _within_limit(demand, room * total // flexible)
            allowances.append(Allowance(count, size, offloads=total > OFFLOAD_SHARE * size))
        else:
            allowances.append(Allowance(count, total))
    return allowances if any(allowance.offloads for allowance in allowances) else []


def _within_limit(demand: Demand, size: int) -> int:
    return min(size, demand.limit or size)


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:.2f} MB"
