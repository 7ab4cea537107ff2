"""Sliding-window attention over a ring of keys and values that each slot owns."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.memory import lazy_zeros
from antiphon_runtime.placement import Placement
from antiphon_runtime.rows import Rows

_CALL_COST = 1 << 16  # cached values that can be read in the time that one more call takes
_WIDENED_BLOCK = 1 << 20  # bfloat16 values widened at a time: 4 MB as float32


@dataclass(frozen=True)
class AttentionShape:
    layers: int
    heads: int
    head_dim: int
    context: int  # positions that a query sees, its own included
    max_period: float  # of the rotary embedding
    max_steps: int = 1  # positions that one step may add to a slot

    @property
    def capacity(self) -> int:
        """A step writes before it attends, and must not overwrite what its first query sees."""
        return self.context + self.max_steps - 1

    def slot_bytes(self, placement: Placement) -> int:
        values = self.layers * 2 * self.heads * self.capacity * self.head_dim
        return values * placement.cache_dtype.itemsize


class AttentionCache:
    """Every slot's keys, values and position. Position p lives at index p % capacity."""

    def __init__(self, shape: AttentionShape, slots: int, placement: Placement) -> None:
        device = placement.device
        ring = (2, slots, shape.heads, shape.capacity, shape.head_dim)
        self.shape = shape
        self.rings = [lazy_zeros(ring, placement.cache_dtype, device) for _ in range(shape.layers)]
        self.positions = torch.zeros(slots, dtype=torch.int64, device=device)
        # float64: in float32 the angles would be off by whole degrees after a few hours.
        pairs = torch.arange(0, shape.head_dim, 2, dtype=torch.float64, device=device)
        self.frequencies = shape.max_period ** (-pairs / shape.head_dim)

    def reset(self, slot: int) -> None:
        """Clears what the slot's last caller wrote: a mask would not hide a NaN."""
        filled = min(int(self.positions[slot]), self.shape.capacity)
        for ring in self.rings:
            ring[:, slot, :, :filled] = 0
        self.positions[slot] = 0

    def advance(self, rows: Rows, steps: int) -> "AttentionStep":
        """Moves the rows on by `steps` positions, and plans their attention for every layer."""
        starts = self.positions[rows.slots]
        self.positions[rows.slots] = starts + steps
        plan = AttentionStep if rows.fixed else FilledAttentionStep
        return plan(self, rows.slots, starts, steps)


class AttentionStep:
    """One step's attention, with shapes that depend only on the row count.

    It masks the whole ring, so it suits CUDA graphs. It is also the twin of `FilledAttentionStep`.
    """

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        shape, device = cache.shape, slots.device
        positions = starts[:, None] + torch.arange(steps, device=device)  # [rows, steps]
        angles = positions[:, :, None, None, None] * cache.frequencies
        self._shape = shape
        self._slots = slots
        self._steps = steps
        self._rotation = torch.complex(angles.cos().float(), angles.sin().float())
        self._write_slots = slots[:, None]
        self._write_indices = positions % shape.capacity

        newest = positions[:, -1:]
        held = newest - (newest - torch.arange(shape.capacity, device=device)) % shape.capacity
        age = positions[:, :, None] - held[:, None]  # [rows, steps, capacity]
        visible = (held[:, None] >= 0) & (age >= 0) & (age < shape.context)
        self._bias = torch.where(visible, 0.0, -torch.inf)[:, None]

    def __call__(self, ring: Tensor, qkv: Tensor) -> Tensor:
        """Maps [rows * steps, 3 * dim], which it overwrites, to [rows * steps, dim]."""
        heads, head_dim = self._shape.heads, self._shape.head_dim
        pairs = torch.view_as_complex(qkv.view(-1, self._steps, 3, heads, head_dim // 2, 2))
        pairs[:, :, :2].mul_(self._rotation)
        qkv = qkv.view(-1, self._steps, 3, heads, head_dim)
        by_position = ring.permute(1, 3, 0, 2, 4)
        by_position[self._write_slots, self._write_indices] = qkv[:, :, 1:].to(ring.dtype)
        mixed = self._attend(ring, qkv[:, :, 0].transpose(1, 2))
        return mixed.transpose(1, 2).reshape(-1, heads * head_dim)

    def _attend(self, ring: Tensor, queries: Tensor) -> Tensor:
        """Maps queries [rows, heads, steps, head_dim] to the values that they mix."""
        queries, bias = queries.to(ring.dtype), self._bias.to(ring.dtype)
        slots, pool_size = self._slots, ring.shape[1]
        # Gathering moves a row's ring three times; past that, visiting every slot moves less.
        if 3 * len(slots) < pool_size:
            keys, values = ring.index_select(1, slots).unbind()
            return F.scaled_dot_product_attention(queries, keys, values, bias).float()

        def spread(x: Tensor) -> Tensor:
            return x.new_zeros(pool_size, *x.shape[1:]).index_copy_(0, slots, x)

        keys, values = ring.unbind()
        mixed = F.scaled_dot_product_attention(spread(queries), keys, values, spread(bias))
        return mixed.index_select(0, slots).float()


class FilledAttentionStep(AttentionStep):
    """One step's attention on the CPU: it reads the rings in place, as far as they are filled."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        super().__init__(cache, slots, starts, steps)
        shape = cache.shape
        lengths = (starts + steps).clamp_(max=shape.capacity).tolist()
        position_values = 2 * shape.heads * shape.head_dim
        # torch's bfloat16 attention is slower on a CPU than widening the cache a block at a time.
        block_values = None if cache.rings[0].dtype == torch.float32 else _WIDENED_BLOCK
        slot_list = slots.tolist()
        self._blocks = []
        for run in _split_runs(slot_list, lengths, position_values, block_values):
            length = max(lengths[run])
            first_slot = slot_list[run.start]
            run_slots = slice(first_slot, first_slot + run.stop - run.start)
            bias = self._bias[run, :, :, :length]
            heads = shape.heads
            if block_values:
                heads = max(1, block_values // (2 * length * shape.head_dim))
            for first_head in range(0, shape.heads, heads):
                some_heads = slice(first_head, first_head + heads)
                in_ring = (slice(None), run_slots, some_heads, slice(length))
                self._blocks.append(((run, some_heads), in_ring, bias))

    def _attend(self, ring: Tensor, queries: Tensor) -> Tensor:
        mixed = torch.empty_like(queries)
        for in_queries, in_ring, bias in self._blocks:
            keys, values = ring[in_ring].float().unbind()
            mixed[in_queries] = F.scaled_dot_product_attention(
                queries[in_queries], keys, values, bias
            )
        return mixed


def _split_runs(
    slots: list[int], lengths: list[int], position_values: int, block_values: int | None
) -> Iterator[slice]:
    """Groups rows that one call can serve: neighbouring slots, filled about equally far."""
    start = longest = filled = 0
    for row, length in enumerate(lengths):
        read = max(longest, length) * (row - start + 1) * position_values
        if row > start and (
            slots[row] != slots[row - 1] + 1
            or read - (filled + length) * position_values > _CALL_COST
            or (block_values is not None and read > block_values)
        ):
            yield slice(start, row)
            start, longest, filled = row, 0, 0
        longest, filled = max(longest, length), filled + length
    yield slice(start, len(lengths))
