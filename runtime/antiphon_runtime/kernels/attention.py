"""Sliding-window attention over a ring of keys and values that each slot owns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels import native
from antiphon_runtime.memory import lazy_zeros
from antiphon_runtime.placement import Placement
from antiphon_runtime.rows import Rows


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

    @property
    def position_bytes(self) -> int:
        return sum(ring[:, 0, :, 0].nbytes for ring in self.rings)

    def reset(self, slot: int, keep: int = 0) -> None:
        """Clears all but the slot's first positions: a mask would not hide a NaN."""
        filled = min(int(self.positions[slot]), self.shape.capacity)
        for ring in self.rings:
            ring[:, slot, :, keep:filled] = 0
        self.positions[slot] = keep

    def snapshot(self, slot: int) -> list[Tensor]:
        """A copy of each layer's keys and values, for a slot that has not yet wrapped around."""
        filled = int(self.positions[slot])
        return [ring[:, slot, :, :filled].clone() for ring in self.rings]

    def restore(self, slot: int, snapshot: list[Tensor]) -> None:
        filled = snapshot[0].shape[2]
        for ring, saved in zip(self.rings, snapshot, strict=True):
            ring[:, slot, :, :filled] = saved
        self.positions[slot] = filled

    def advance(self, rows: Rows, steps: int) -> "Attention":
        """Moves the rows on by `steps` positions, and plans their attention for every layer."""
        starts = self.positions[rows.slots]
        self.positions[rows.slots] = starts + steps
        if rows.fixed or not rows.slots.is_cpu:
            return MaskedAttention(self, rows.slots, starts, steps)
        kernel = NativeAttention if native.available() else FilledAttention
        return kernel(self, rows.slots, starts, steps)


class Attention(ABC):
    """One step's attention: it rotates queries and keys, writes to the ring, then attends."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        self._shape = cache.shape
        self._slots = slots
        self._starts = starts
        self._steps = steps
        self._positions = starts[:, None] + torch.arange(steps, device=slots.device)
        angles = self._positions[:, :, None] * cache.frequencies
        self._rotation = torch.complex(angles.cos().float(), angles.sin().float())

    @abstractmethod
    def __call__(self, ring: Tensor, qkv: Tensor) -> Tensor:
        """Maps [rows * steps, 3 * dim], which it may overwrite, to [rows * steps, dim]."""


class NativeAttention(Attention):
    def __call__(self, ring: Tensor, qkv: Tensor) -> Tensor:
        shape = self._shape
        out = qkv.new_empty(len(qkv), shape.heads * shape.head_dim)
        native.call(
            "attend",
            *(out, qkv, ring, self._rotation, self._slots, self._starts),
            *(len(self._slots), self._steps, ring.shape[1], shape.heads, shape.head_dim),
            *(shape.context, shape.capacity, ring.dtype == torch.bfloat16),
        )
        return out


class MaskedAttention(Attention):
    """Masks the whole ring, so its shapes depend only on the row count, as CUDA graphs need."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        super().__init__(cache, slots, starts, steps)
        capacity, positions = cache.shape.capacity, self._positions
        newest = positions[:, -1:]
        held = newest - (newest - torch.arange(capacity, device=slots.device)) % capacity
        age = positions[:, :, None] - held[:, None]  # [rows, steps, capacity]
        visible = (held[:, None] >= 0) & (age >= 0) & (age < cache.shape.context)
        self._bias = torch.where(visible, 0.0, -torch.inf)[:, None].to(cache.rings[0].dtype)
        self._written = (slots[:, None], positions % capacity)

    def __call__(self, ring: Tensor, qkv: Tensor) -> Tensor:
        heads, head_dim = self._shape.heads, self._shape.head_dim
        pairs = torch.view_as_complex(qkv.view(-1, self._steps, 3, heads, head_dim // 2, 2))
        pairs[:, :, :2].mul_(self._rotation[:, :, None, None])
        qkv = qkv.view(-1, self._steps, 3, heads, head_dim).to(ring.dtype)
        ring.permute(1, 3, 0, 2, 4)[self._written] = qkv[:, :, 1:]
        mixed = self._attend(ring, qkv[:, :, 0].transpose(1, 2))
        return mixed.transpose(1, 2).reshape(-1, heads * head_dim).float()

    def _attend(self, ring: Tensor, queries: Tensor) -> Tensor:
        """Maps queries [rows, heads, steps, head_dim] to the values that they mix."""
        slots, pool_size = self._slots, ring.shape[1]
        # Gathering moves a row's ring three times; past that, visiting every slot moves less.
        if 3 * len(slots) < pool_size:
            keys, values = ring.index_select(1, slots).unbind()
            return F.scaled_dot_product_attention(queries, keys, values, self._bias)

        def spread(x: Tensor) -> Tensor:
            return x.new_zeros(pool_size, *x.shape[1:]).index_copy_(0, slots, x)

        keys, values = ring.unbind()
        mixed = F.scaled_dot_product_attention(spread(queries), keys, values, spread(self._bias))
        return mixed.index_select(0, slots)


class FilledAttention(MaskedAttention):
    """For a CPU without the native kernel: reads each ring in place, as far as it is filled."""

    def _attend(self, ring: Tensor, queries: Tensor) -> Tensor:
        mixed = []
        ends = (self._starts + self._steps).tolist()
        for row, (slot, end) in enumerate(zip(self._slots.tolist(), ends, strict=True)):
            keys, values = ring[:, slot, None, :, :end].unbind()
            bias = self._bias[row, None, :, :, :end]
            mixed.append(F.scaled_dot_product_attention(queries[row, None], keys, values, bias))
        return torch.cat(mixed)
