"""Attention that finds each row's slot, reads its ring in place, and stops where it is filled.

`write` rotates the step's queries and keys, and adds to the ring. In `read`, a program takes one
head for a tile of a row's steps, so a prefill reads the ring once for each tile. When that makes
too few programs to fill a GPU, several share out the keys, and `join` adds up their parts.
The reference is `MaskedAttention`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.attention import Attention
from antiphon_runtime.kernels.gpu.activations import store_operand
from antiphon_runtime.kernels.hadamard import block_size
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import Ring

_HEADS_IN_A_BLOCK = 8
_ENOUGH_PROGRAMS = 512  # about four for each processor of a large GPU
_MAX_PARTS = 16
_MIN_KEYS_PER_PART = 256  # of a full ring


@triton.jit
def _rotated(
    vectors: tl.tensor, channel: tl.tensor, angle: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    own = tl.load(vectors + channel, inside, 0.0).to(tl.float32)
    partner = tl.load(vectors + (channel ^ 1), inside, 0.0).to(tl.float32)
    return own * tl.cos(angle) + tl.where(channel % 2 == 0, -partner, partner) * tl.sin(angle)


@triton.jit
def _mix_channels(vectors: tl.tensor, STAGES: tl.constexpr) -> tl.tensor:
    """The Hadamard transform of each block of 2^STAGES channels, as in `hadamard`."""
    pairs = tl.reshape(vectors, vectors.numel >> STAGES, 1 << (STAGES - 1), 2)
    for _ in tl.static_range(STAGES):
        even, odd = tl.split(pairs)
        pairs = tl.reshape(tl.permute(tl.join(even + odd, even - odd), 0, 2, 1), pairs.shape)
    return tl.reshape(pairs, vectors.shape) * 2 ** (-STAGES / 2)


@triton.jit
def _store(
    ring: tl.tensor,
    scales: tl.tensor,
    index: tl.tensor,
    vectors: tl.tensor,
    is_head: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    channel = tl.arange(0, vectors.shape[1])[None, :]
    if scales is not None:
        scale = tl.maximum(tl.max(tl.abs(vectors), 1, keep_dims=True), 1e-30) / 127
        tl.store(scales + index, scale, is_head)
        vectors = tl.floor(vectors / scale + 0.5)
    inside = is_head & (channel < SIZE)
    tl.store(ring + index * SIZE + channel, vectors.to(ring.dtype.element_ty), inside)


_VARYING_ARGUMENTS = ["slots", "starts", "steps", "pool", "capacity"]


@triton.jit(do_not_specialize=_VARYING_ARGUMENTS)
def write(
    queries: tl.tensor,
    qkv: tl.tensor,
    turns: tl.tensor,
    ring: tl.tensor,
    scales: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    steps: tl.int32,
    pool: tl.int32,
    capacity: tl.int32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    MIXING_STAGES: tl.constexpr,
) -> None:
    """Rotates the queries and keys, and writes the keys and values to the ring.

    Each program takes a block of one token's heads. Padding rows overwrite each other, harmlessly.
    """
    token = tl.program_id(0)
    head = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel = tl.arange(0, PADDED)[None, :]
    inside = (head < HEADS) & (channel < SIZE)
    slot = tl.load(slots + token // steps).to(tl.int64)
    position = tl.load(starts + token // steps) + token % steps
    # Whole turns are dropped in float64, after which float32 is exact enough.
    turned = position.to(tl.float64) * tl.load(turns + channel // 2, channel < SIZE, 0.0)
    angle = (turned - tl.floor(turned + 0.5)).to(tl.float32) * 6.283185307179586

    own = qkv + (token.to(tl.int64) * (HEADS + 2 * KV_HEADS) + head) * SIZE
    query = _rotated(own, channel, angle, inside) * SIZE**-0.5
    if scales is not None:
        query = _mix_channels(query, MIXING_STAGES)
    queries += (token.to(tl.int64) * HEADS + head) * SIZE + channel
    tl.store(queries, query.to(queries.dtype.element_ty), inside)
    inside &= head < KV_HEADS
    key = _rotated(own + HEADS * SIZE, channel, angle, inside)
    if scales is not None:
        key = _mix_channels(key, MIXING_STAGES)
    value = tl.load(own + (HEADS + KV_HEADS) * SIZE + channel, inside, 0.0).to(tl.float32)
    place = position % capacity
    _store(ring, scales, (slot * KV_HEADS + head) * capacity + place, key, head < KV_HEADS, SIZE)
    slot += pool  # the values follow every slot's keys
    _store(ring, scales, (slot * KV_HEADS + head) * capacity + place, value, head < KV_HEADS, SIZE)


@triton.jit
def _scores(query: tl.tensor, keys: tl.tensor) -> tl.tensor:
    if query.shape[0] == 1:
        return tl.sum(keys * query, 1)[None, :]
    else:  # noqa: RET505  Triton would compile a bare second return too
        return tl.dot(query, tl.trans(keys), input_precision="ieee")


@triton.jit
def _mix(mixed: tl.tensor, weights: tl.tensor, values: tl.tensor) -> tl.tensor:
    if weights.shape[0] == 1:
        mixed += tl.sum(values * tl.sum(weights, 0)[:, None], 0)[None, :]
    else:
        mixed = tl.dot(weights.to(values.dtype), values, mixed, input_precision="ieee")
    return mixed


@triton.jit(do_not_specialize=[*_VARYING_ARGUMENTS, "context"])
def read(
    out: tl.tensor,
    out_scales: tl.tensor,
    part_mixes: tl.tensor,
    part_sums: tl.tensor,
    queries: tl.tensor,
    ring: tl.tensor,
    scales: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    steps: tl.int32,
    pool: tl.int32,
    capacity: tl.int32,
    context: tl.int32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    TILE: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    tiles, head, part = tl.cdiv(steps, TILE), tl.program_id(1), tl.program_id(2)
    row, first_step = tl.program_id(0) // tiles, tl.program_id(0) % tiles * TILE
    step, channel = tl.arange(0, TILE), tl.arange(0, PADDED)[None, :]
    token = row.to(tl.int64) * steps + first_step + step
    is_step = first_step + step < steps
    is_output = is_step[:, None] & (channel < SIZE)
    query = tl.load(queries + (token[:, None] * HEADS + head) * SIZE + channel, is_output, 0.0)

    # Keys are numbered from the oldest that the tile's first query sees.
    position = tl.load(starts + row) + first_step
    behind = tl.minimum(position, context - 1).to(tl.int32)
    oldest = ((position - behind) % capacity).to(tl.int32)
    count = tl.minimum(behind + tl.minimum(steps - first_step, TILE), capacity)
    share = tl.cdiv(tl.cdiv(count, KEYS), tl.num_programs(2)) * KEYS
    end = tl.minimum((part + 1) * share, count)
    slot = tl.load(slots + row).to(tl.int64)
    kv_head = head // (HEADS // KV_HEADS)
    first_key = (slot * KV_HEADS + kv_head) * capacity
    first_value = ((pool + slot) * KV_HEADS + kv_head) * capacity

    # The softmax is built up block by block, relative to the best score so far. That starts
    # finite, since a query may see nothing in a block, or in a whole part.
    best, total = tl.full((TILE,), -1e30, tl.float32), tl.zeros((TILE,), tl.float32)
    mixed = tl.zeros((TILE, PADDED), tl.float32)
    for start in range(part * share, end, KEYS):
        key = start + tl.arange(0, KEYS)
        index = tl.where(oldest + key < capacity, oldest + key, oldest + key - capacity)
        offsets, inside = index[:, None] * SIZE + channel, (key < end)[:, None] & (channel < SIZE)
        keys = tl.load(ring + first_key * SIZE + offsets, inside, 0.0).to(query.dtype)
        scores = _scores(query, keys)
        if scales is not None:
            scores *= tl.load(scales + first_key + index, key < end, 0.0)[None, :]
        age = behind + step[:, None] - key[None, :]
        scores = tl.where((age >= 0) & (age < context), scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        best, total = new_best, total * rescale + tl.sum(weights, 1)
        if scales is not None:
            weights *= tl.load(scales + first_value + index, key < end, 0.0)[None, :]
        values = tl.load(ring + first_value * SIZE + offsets, inside, 0.0).to(query.dtype)
        mixed = _mix(mixed * rescale[:, None], weights, values)

    if tl.num_programs(2) == 1:
        column = tl.broadcast_to(head * SIZE + channel, TILE, PADDED)
        rows = out + token[:, None] * HEADS * SIZE
        store_operand(rows, out_scales, column, mixed / total[:, None], is_output)
    else:
        entry = (token * HEADS + head) * tl.num_programs(2) + part
        tl.store(part_mixes + entry[:, None] * SIZE + channel, mixed, is_output)
        tl.store(part_sums + 2 * entry, best, is_step)
        tl.store(part_sums + 2 * entry + 1, total, is_step)


@triton.jit(do_not_specialize=["parts"])
def join(
    out: tl.tensor,
    out_scales: tl.tensor,
    part_mixes: tl.tensor,
    part_sums: tl.tensor,
    parts: tl.int32,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    MAX_PARTS: tl.constexpr,
) -> None:
    """Combines the parts that `read` left. Each program takes one head of one token."""
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    part, channel = tl.arange(0, MAX_PARTS), tl.arange(0, PADDED)
    entry = (token * HEADS + head) * parts + part
    best = tl.load(part_sums + 2 * entry, part < parts, float("-inf"))
    rescale = tl.exp(best - tl.max(best))
    total = tl.sum(rescale * tl.load(part_sums + 2 * entry + 1, part < parts, 0.0))
    inside = (part < parts)[:, None] & (channel < SIZE)[None, :]
    mixes = tl.load(part_mixes + entry[:, None] * SIZE + channel[None, :], inside, 0.0)
    mixed = tl.sum(mixes * rescale[:, None], 0) / total
    column = head * SIZE + channel
    store_operand(out + token * HEADS * SIZE, out_scales, column, mixed, channel < SIZE)


def _tiling(steps: int, dtype: torch.dtype) -> dict[str, int]:
    """The tile sizes for `read`.

    On tensor cores 16 queries cost no more than one. In float32, every query in a tile costs time.
    """
    if dtype == torch.bfloat16:
        return {"TILE": 16 if steps <= 16 else 64, "KEYS": 64, "num_stages": 2}
    if steps < 8:
        return {"TILE": 1, "KEYS": 64}
    return {"TILE": 16, "KEYS": 32, "num_stages": 2, "num_warps": 8}


def _count_parts(programs: int, context: int) -> int:
    """How many programs share each ring's keys.

    It depends only on shapes, never on how full a ring is, so that a CUDA graph can capture it.
    """
    useful = min(_ENOUGH_PROGRAMS // programs, context // _MIN_KEYS_PER_PART)
    return min(max(useful, 1), _MAX_PARTS)


class TritonAttention(Attention):
    def __call__(self, ring: Ring, qkv: Tensor, operand: Operand | None = None) -> Tensor:
        shape, steps, operand = self._shape, self._steps, operand or Operand()
        tokens, heads, size = len(qkv), shape.heads, shape.head_dim
        sizes = {"HEADS": heads, "SIZE": size, "PADDED": max(triton.next_power_of_2(size), 16)}
        grouping, pool = {"KV_HEADS": shape.kv_heads}, ring.values.shape[1]
        state = (ring.values, ring.scales, self._slots, self._starts, steps, pool, shape.capacity)
        queries = qkv.new_empty(tokens, heads * size, dtype=self._cache.placement.operand_dtype)
        blocks = {"BLOCK": _HEADS_IN_A_BLOCK, "MIXING_STAGES": block_size(size).bit_length() - 1}
        write[(tokens, triton.cdiv(heads, _HEADS_IN_A_BLOCK))](
            queries, qkv, self._cache.turns, *state, **sizes, **grouping, **blocks
        )

        tiling = _tiling(steps, queries.dtype)
        tiles = len(self._slots) * triton.cdiv(steps, tiling["TILE"])
        parts = _count_parts(tiles * heads, shape.context)
        entries = tokens * heads * parts if parts > 1 else 1
        out = torch.empty_like(queries, dtype=operand.dtype)
        part_mixes = qkv.new_empty(entries, size, dtype=torch.float32)  # weighted sums of values
        part_sums = qkv.new_empty(entries, 2, dtype=torch.float32)  # best score, sum of weights
        results = (out, operand.scales, part_mixes, part_sums)
        read[(tiles, heads, parts)](
            *results, queries, *state, shape.context, **sizes, **grouping, **tiling
        )
        if parts > 1:
            join[(tokens, heads)](*results, parts, **sizes, MAX_PARTS=_MAX_PARTS)
        return out
