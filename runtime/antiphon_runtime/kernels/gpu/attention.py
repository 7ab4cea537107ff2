"""Attention that finds each row's slot, reads its ring in place, and stops where it is filled.

The twin is `MaskedAttention`. A program handles one head of one position.
"""

import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.ring import AttentionShape, Ring

_BLOCK_KEYS = 64


@triton.jit
def _rotated(
    vector: tl.tensor, rotation: tl.tensor, channel: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    own, partner = (
        tl.load(vector + channel, inside, 0.0),
        tl.load(vector + (channel ^ 1), inside, 0.0),
    )
    cosine = tl.load(rotation + channel // 2 * 2, inside, 0.0)
    sine = tl.load(rotation + (channel | 1), inside, 0.0)
    return own * cosine + tl.where(channel % 2 == 0, -partner, partner) * sine


@triton.jit
def _store(
    ring: tl.tensor,
    scales: tl.tensor,
    index: tl.tensor,
    values: tl.tensor,
    channel: tl.tensor,
    SIZE: tl.constexpr,
    SCALED: tl.constexpr,
) -> None:
    if SCALED:
        scale = tl.maximum(tl.max(tl.abs(values)), 1e-30) / 127
        tl.store(scales + index, scale)
        values = tl.floor(values / scale + 0.5)
    tl.store(ring + index * SIZE + channel, values.to(ring.dtype.element_ty), channel < SIZE)


@triton.jit
def write(
    qkv: tl.tensor,
    ring: tl.tensor,
    scales: tl.tensor,
    rotation: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    steps: tl.int32,
    pool: tl.int64,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    CAPACITY: tl.constexpr,
    SCALED: tl.constexpr,
) -> None:
    token, head, channel = tl.program_id(0), tl.program_id(1), tl.arange(0, PADDED)
    position = tl.load(starts + token // steps) + token % steps
    index = (tl.load(slots + token // steps) * HEADS + head) * CAPACITY + position % CAPACITY
    key = qkv + ((3 * token + 1) * HEADS + head) * SIZE
    keys = _rotated(key, rotation + token * SIZE, channel, channel < SIZE)
    values = tl.load(key + HEADS * SIZE + channel, channel < SIZE, 0.0)
    _store(ring, scales, index, keys, channel, SIZE, SCALED)
    _store(ring, scales, index + pool * HEADS * CAPACITY, values, channel, SIZE, SCALED)


@triton.jit
def read(
    out: tl.tensor,
    qkv: tl.tensor,
    ring: tl.tensor,
    scales: tl.tensor,
    rotation: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    steps: tl.int32,
    pool: tl.int64,
    context: tl.int32,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    CAPACITY: tl.constexpr,
    SCALED: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    token, head, channel = tl.program_id(0), tl.program_id(1), tl.arange(0, PADDED)
    position = tl.load(starts + token // steps) + token % steps
    count = tl.minimum(position + 1, context).to(tl.int32)
    oldest = ((position + 1 - count) % CAPACITY).to(tl.int32)
    first_key = (tl.load(slots + token // steps) * HEADS + head) * CAPACITY
    first_value = first_key + pool * HEADS * CAPACITY
    query = qkv + (3 * token * HEADS + head) * SIZE
    query = _rotated(query, rotation + token * SIZE, channel, channel < SIZE) * SIZE**-0.5

    # The softmax is built up block by block, relative to the best score so far.
    best, total = tl.full((), float("-inf"), tl.float32), tl.zeros((), tl.float32)
    mixed = tl.zeros((PADDED,), tl.float32)
    for start in range(0, count, KEYS):
        seen = start + tl.arange(0, KEYS) < count
        index = (oldest + start + tl.arange(0, KEYS)) % CAPACITY
        offsets = index[:, None] * SIZE + channel[None, :]
        inside = seen[:, None] & (channel[None, :] < SIZE)
        keys = tl.load(ring + first_key * SIZE + offsets, inside, 0.0).to(tl.float32)
        values = tl.load(ring + first_value * SIZE + offsets, inside, 0.0).to(tl.float32)
        scores = tl.sum(keys * query[None, :], 1)
        if SCALED:
            scores *= tl.load(scales + first_key + index, seen, 0.0)
        scores = tl.where(seen, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores))
        weights, fade = tl.exp(scores - new_best), tl.exp(best - new_best)
        best, total = new_best, total * fade + tl.sum(weights)
        if SCALED:
            weights *= tl.load(scales + first_value + index, seen, 0.0)
        mixed = mixed * fade + tl.sum(values * weights[:, None], 0)
    tl.store(out + (token * HEADS + head) * SIZE + channel, mixed / total, channel < SIZE)


def constants(shape: AttentionShape, scaled: bool) -> dict[str, int]:
    sizes = {"SIZE": shape.head_dim, "PADDED": triton.next_power_of_2(shape.head_dim)}
    return sizes | {"HEADS": shape.heads, "CAPACITY": shape.capacity, "SCALED": scaled}


def attend(
    shape: AttentionShape, ring: Ring, qkv: Tensor, rotation: Tensor, slots: Tensor, starts: Tensor
) -> Tensor:
    """Maps [rows * steps, 3 * dim] to [rows * steps, dim]. `rotation` has cosines and sines."""
    out, grid = qkv.new_empty(len(qkv), shape.heads * shape.head_dim), (len(qkv), shape.heads)
    scales = qkv if ring.scales is None else ring.scales  # then it is never read
    operands = (qkv, ring.values, scales, rotation, slots, starts)
    sizes, fixed = (
        (len(qkv) // len(slots), ring.values.shape[1]),
        constants(shape, scales is not qkv),
    )
    write[grid](*operands, *sizes, **fixed)
    read[grid](out, *operands, *sizes, shape.context, **fixed, KEYS=_BLOCK_KEYS)
    return out
