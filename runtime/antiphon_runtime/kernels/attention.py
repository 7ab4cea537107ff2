"""Sliding-window attention over a ring of keys and values that each slot owns."""

import functools
import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.hadamard import mix_channels
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, Ring, decode, encode, encode_history
from antiphon_runtime.kernels.trials import (
    noise,
    triton_or_reference,
    warn_of_fallback,
)
from antiphon_runtime.scheduling.rows import Rows


class AttentionCache:
    """Every slot's keys, values and position. Position p lives at index p % capacity."""

    def __init__(
        self,
        shape: AttentionShape,
        slots: int,
        placement: Placement,
        kernel: "type[Attention] | None" = None,  # by default, the fastest that works
    ) -> None:
        device = placement.device
        if kernel is None and placement.runs_triton:  # first: the trial needs memory too
            kernel = best_attention(placement, shape.heads, shape.head_dim, shape.group)
        self._chosen_kernel = kernel
        self.shape = shape
        self.rings = [Ring(shape, slots, placement) for _ in range(shape.layers)]
        self.positions = torch.zeros(slots, dtype=torch.int64, device=device)
        self.position_bytes = shape.slot_bytes(placement) // shape.capacity
        # float64: in float32 the angles would be off by whole degrees after a few hours.
        pairs = torch.arange(
            0, shape.head_dim, 2, dtype=torch.float64, device=placement.float64_device
        )
        self.frequencies = shape.max_period ** (-pairs / shape.head_dim)
        self.turns = self.frequencies / math.tau
        self.placement = placement
        self._tensors = [tensor for ring in self.rings for tensor in ring.tensors]
        self._rewound_from: dict[int, int] = {}  # by slot: the furthest position that was undone

    def reset(self, slot: int, keep: int = 0) -> None:
        """Zeroes a slot, except its first `keep` positions. Masking alone would not hide a NaN."""
        written = max(int(self.positions[slot]), self._rewound_from.pop(slot, 0))
        filled = min(written, self.shape.capacity)
        for tensor in self._tensors:
            tensor[:, slot, :, keep:filled] = 0
        self.positions[slot] = keep

    def rewind(self, slot: int, steps: int) -> None:
        """Undoes the last positions of a slot's latest step, which had at most `max_steps`.

        What they overwrote was already out of every later window; see `capacity`.
        """
        position = int(self.positions[slot])
        self._rewound_from[slot] = max(position, self._rewound_from.get(slot, 0))
        self.positions[slot] = position - steps

    def snapshot(self, slot: int, filled: int) -> list[Tensor]:
        """A copy of each layer's first keys and values, for a slot that has not wrapped around."""
        return [tensor[:, slot, :, :filled].clone() for tensor in self._tensors]

    def restore(self, slot: int, snapshot: list[Tensor]) -> None:
        filled = snapshot[0].shape[2]
        for tensor, saved in zip(self._tensors, snapshot, strict=True):
            tensor[:, slot, :, :filled] = saved
        self.positions[slot] = filled

    def fill(self, slot: int, share: float = 1) -> None:
        """Fills a share of a slot's window with zeros, to time the steps of a long call at once."""
        self.reset(slot)
        self.positions[slot] = filled = int(share * self.shape.capacity)
        self.reset(slot)  # writing the zeros commits the pages
        self.positions[slot] = filled

    def advance(self, rows: Rows, steps: int) -> "Attention":
        """Moves the rows on by `steps` positions, and plans their attention for every layer."""
        starts = self.positions[rows.slots]
        self.positions[rows.slots] = starts + steps
        if rows.padding_slot is not None:  # or padding would come to attend over a full ring
            self.positions[rows.padding_slot].zero_()
        return self._kernel(rows)(self, rows.slots, starts, steps)

    def _kernel(self, rows: Rows) -> "type[Attention]":
        if self._chosen_kernel:
            return self._chosen_kernel
        if rows.fixed or not self.placement.runs_cpu_kernels:
            return MaskedAttention
        if (size := self.shape.head_dim) % 8:
            warn_of_fallback("the C attention", f"the head size, {size}, is not a multiple of 8")
            return FilledAttention
        return NativeAttention if native.available() else FilledAttention


class Attention(ABC):
    """One step's attention: it rotates queries and keys, writes to the ring, then attends."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        self._cache = cache
        self._shape = cache.shape
        self._slots = slots
        self._starts = starts
        self._steps = steps

    @abstractmethod
    def __call__(self, ring: Ring, qkv: Tensor, operand: Operand | None = None) -> Tensor:
        """Maps each of rows * steps tokens' queries, keys and values to [rows * steps, dim].

        It may overwrite them. Both are float32, unless it is given the next product's operand.
        """


class _TabledAttention(Attention):
    """Attention in float32, with the step's rotations computed once for all the layers."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        super().__init__(cache, slots, starts, steps)
        self._positions = starts[:, None] + torch.arange(steps, device=slots.device)
        angles = self._positions[:, :, None].to(cache.frequencies.device) * cache.frequencies
        self._rotation = torch.complex(angles.cos().float(), angles.sin().float()).to(slots.device)

    def __call__(self, ring: Ring, qkv: Tensor, operand: Operand | None = None) -> Tensor:
        return self._run(ring, qkv) if operand is None else operand(self._run(ring, qkv.float()))

    @abstractmethod
    def _run(self, ring: Ring, qkv: Tensor) -> Tensor: ...


class NativeAttention(_TabledAttention):
    """Attention by the C kernel, on a CPU."""

    def _run(self, ring: Ring, qkv: Tensor) -> Tensor:
        shape, values = self._shape, ring.values
        out = qkv.new_empty((qkv.shape[0], shape.heads * shape.head_dim))
        native.call(
            "attend",
            *(out, qkv, values, ring.scales, self._rotation, self._slots, self._starts),
            *(self._slots.shape[0], self._steps, values.shape[1], shape.heads, shape.group),
            *(shape.head_dim, shape.context, shape.capacity, values.dtype.itemsize),
        )
        return out


class MaskedAttention(_TabledAttention):
    """Masks the whole ring, so its shapes depend only on the row count, as CUDA graphs need."""

    def __init__(self, cache: AttentionCache, slots: Tensor, starts: Tensor, steps: int) -> None:
        super().__init__(cache, slots, starts, steps)
        capacity, positions = cache.shape.capacity, self._positions
        newest = positions[:, -1:]
        held = newest - (newest - torch.arange(capacity, device=slots.device)) % capacity
        age = positions[:, :, None] - held[:, None]  # [rows, steps, capacity]
        visible = (held[:, None] >= 0) & (age >= 0) & (age < cache.shape.context)
        self._dtype = cache.rings[0].tensors[-1].dtype  # float32 for a ring with scales
        self._bias = torch.where(visible, 0.0, -torch.inf)[:, None].to(self._dtype)
        if cache.shape.group > 1:
            self._bias = self._bias.repeat(1, 1, cache.shape.group, 1)
        self._written = (slots[:, None], positions % capacity)

    def _run(self, ring: Ring, qkv: Tensor) -> Tensor:
        shape, sizes = self._shape, (len(self._slots), self._steps)
        heads, kv_heads, head_dim = shape.heads, shape.kv_heads, shape.head_dim
        pairs = torch.view_as_complex(qkv.view(*sizes, -1, head_dim // 2, 2))
        pairs[:, :, : heads + kv_heads].mul_(self._rotation[:, :, None])
        queries, kv = qkv.view(*sizes, -1, head_dim).split([heads, 2 * kv_heads], dim=2)
        stored = encode_history(kv.unflatten(2, (2, kv_heads)).movedim(2, 0), ring.values.dtype)
        for tensor, new in zip(ring.tensors, stored, strict=True):
            tensor.permute(1, 3, 0, 2, 4)[self._written] = new.movedim(0, 2)
        if ring.scales is not None:
            queries = mix_channels(queries)
        # A group's heads pass for more steps of one head, so its keys are not copied for each.
        queries = queries.transpose(1, 2).reshape(sizes[0], kv_heads, -1, head_dim)
        mixed = self._attend(ring, queries.to(self._dtype)).reshape(sizes[0], heads, -1, head_dim)
        return mixed.transpose(1, 2).reshape(-1, heads * head_dim).float()

    def _attend(self, ring: Ring, queries: Tensor) -> Tensor:
        """Maps queries [rows, kv_heads, group * steps, head_dim] to the values that they mix."""
        slots, pool_size = self._slots, ring.values.shape[1]
        # Gathering a row's ring costs three passes over it. So once a third of the slots are in
        # the step, it is cheaper to attend over every slot in place.
        if 3 * len(slots) < pool_size:
            keys, values = decode(*(t.index_select(1, slots) for t in ring.tensors)).unbind()
            return F.scaled_dot_product_attention(queries, keys, values, self._bias)

        def spread(x: Tensor) -> Tensor:
            return x.new_zeros(pool_size, *x.shape[1:]).index_copy_(0, slots, x)

        keys, values = decode(*ring.tensors).unbind()
        mixed = F.scaled_dot_product_attention(spread(queries), keys, values, spread(self._bias))
        return mixed.index_select(0, slots)


class FilledAttention(MaskedAttention):
    """For a CPU without the native kernel: reads each ring in place, as far as it is filled."""

    def _attend(self, ring: Ring, queries: Tensor) -> Tensor:
        mixed = []
        ends = (self._starts + self._steps).tolist()
        for row, (slot, end) in enumerate(zip(self._slots.tolist(), ends, strict=True)):
            keys, values = decode(*(t[:, slot, None, :, :end] for t in ring.tensors)).unbind()
            bias = self._bias[row, None, :, :, :end]
            mixed.append(F.scaled_dot_product_attention(queries[row, None], keys, values, bias))
        return torch.cat(mixed)


@functools.cache
def best_attention(
    placement: Placement, heads: int, head_dim: int, group: int = 1
) -> type[Attention]:
    """The attention for a GPU: Triton's if it passes its trial, and otherwise `MaskedAttention`.

    The trial covers every tiling, with the keys whole and split into parts, on rings that wrap.
    """
    device, dim = placement.device, heads * head_dim

    def run(kernel: type[Attention], context: int, steps: int) -> Tensor:
        shape = AttentionShape(
            1, heads, head_dim, context, max_period=1e4, max_steps=20, group=group
        )
        cache = AttentionCache(shape, 2, placement, kernel)
        (ring,) = cache.rings
        history = noise(placement, 2, 1, 1, shape.capacity, head_dim)
        for tensor, old in zip(ring.tensors, encode(history, ring.values.dtype), strict=True):
            tensor.copy_(old)
        slots, starts = (torch.tensor(pair, device=device) for pair in ([1, 0], [context + 9, 3]))
        qkv = noise(placement, 2 * steps, dim + 2 * dim // group, dtype=placement.product_dtype)
        return kernel(cache, slots, starts, steps)(ring, qkv, Operand.for_trial(placement, dim))

    def trial(kernel: type[Attention]) -> Tensor:
        return torch.cat(
            [run(kernel, context, steps) for context in (70, 512) for steps in (1, 20)]
        )

    chosen = triton_or_reference("attention:TritonAttention", MaskedAttention, placement, trial)
    torch.cuda.empty_cache()  # of the trial's rings, which no memory plan counts
    return chosen
