"""Attention to shared blocks, which are read in place. The reference is in `block_attention`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.gpu.attention import join
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import Ring


@triton.jit(do_not_specialize=["blocks", "lengths", "steps", "pool"])
def read_block(
    part_mixes: tl.tensor,
    part_sums: tl.tensor,
    queries: tl.tensor,
    ring: tl.tensor,
    scales: tl.tensor,
    blocks: tl.tensor,
    lengths: tl.tensor,
    steps: tl.int32,
    pool: tl.int32,
    CAPACITY: tl.constexpr,
    KEYS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """A program takes one block for one head of one token, and leaves a part for `join`."""
    token, head, part = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    row, key, channel = token // steps, tl.arange(0, KEYS), tl.arange(0, PADDED)
    block = tl.load(blocks + row * tl.num_programs(2) + part)
    is_key = key < tl.load(lengths + row)
    inside = is_key[:, None] & (channel < SIZE)[None, :]
    key_index = (block * HEADS + head) * CAPACITY + key
    value_index = ((pool + block) * HEADS + head) * CAPACITY + key

    query = tl.load(queries + (token * HEADS + head) * SIZE + channel, channel < SIZE, 0.0)
    keys = tl.load(ring + key_index[:, None] * SIZE + channel[None, :], inside, 0.0)
    scores = tl.sum(keys.to(tl.float32) * query.to(tl.float32)[None, :], 1) * SIZE**-0.5
    if scales is not None:
        scores *= tl.load(scales + key_index, is_key, 0.0)
    scores = tl.where(is_key, scores, float("-inf"))
    best = tl.max(scores)
    weights = tl.exp(scores - best)

    entry = (token * HEADS + head) * tl.num_programs(2) + part
    tl.store(part_sums + 2 * entry, best)
    tl.store(part_sums + 2 * entry + 1, tl.sum(weights))
    if scales is not None:
        weights *= tl.load(scales + value_index, is_key, 0.0)
    values = tl.load(ring + value_index[:, None] * SIZE + channel[None, :], inside, 0.0)
    mixed = tl.sum(values.to(tl.float32) * weights[:, None], 0)
    tl.store(part_mixes + entry * SIZE + channel, mixed, channel < SIZE)


def attend(
    ring: Ring, blocks: Tensor, lengths: Tensor, queries: Tensor, operand: Operand
) -> Tensor:
    (rows, count), (_, pool, heads, capacity, size) = blocks.shape, ring.values.shape
    tokens, sizes = len(queries), {"HEADS": heads, "SIZE": size}
    sizes["PADDED"] = max(triton.next_power_of_2(size), 16)
    part_mixes = queries.new_empty(tokens * heads * count, size, dtype=torch.float32)
    part_sums = queries.new_empty(tokens * heads * count, 2, dtype=torch.float32)
    read_block[(tokens, heads, count)](
        *(part_mixes, part_sums, queries, ring.values, ring.scales, blocks, lengths),
        *(tokens // rows, pool, capacity, triton.next_power_of_2(capacity)),
        **sizes,
        num_warps=8,
    )
    out = torch.empty_like(queries, dtype=operand.dtype)
    results = (out, operand.scales, part_mixes, part_sums)
    join[(tokens, heads)](*results, count, **sizes, MAX_PARTS=triton.next_power_of_2(count))
    return out
