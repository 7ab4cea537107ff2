"""Attention to fixed blocks of keys and values, which rows may share. It has no positions."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, Ring, decode, encode
from antiphon_runtime.kernels.trials import noise, triton_or_reference

BlockAttention: TypeAlias = Callable[[Ring, Tensor, Tensor, Tensor, Operand], Tensor]


def attend(
    ring: Ring, blocks: Tensor, lengths: Tensor, queries: Tensor, operand: Operand
) -> Tensor:
    """Maps queries [rows * steps, dim] to the values that they mix.

    The blocks are the ring's slots. A row sees the first `lengths[row]` positions of each of its
    `blocks[row]`.
    """
    (rows, count), (_, _, heads, capacity, head_dim) = blocks.shape, ring.values.shape
    gathered = decode(*(tensor[:, blocks] for tensor in ring.tensors))
    keys, values = gathered.transpose(2, 3).flatten(3, 4).unbind()
    places = torch.arange(count * capacity, device=blocks.device) % capacity
    visible = (places < lengths[:, None])[:, None, None]
    by_head = queries.view(rows, -1, heads, head_dim).transpose(1, 2).to(keys.dtype)
    mixed = F.scaled_dot_product_attention(by_head, keys, values, visible)
    return operand(mixed.transpose(1, 2).reshape(queries.shape).float())


def attend_natively(
    ring: Ring, blocks: Tensor, lengths: Tensor, queries: Tensor, operand: Operand
) -> Tensor:
    """The same by the C kernel, which reads the blocks in place."""
    (rows, count), (_, pool, heads, capacity, head_dim) = blocks.shape, ring.values.shape
    out = torch.empty_like(queries)
    native.call(
        "attend_to_blocks",
        *(out, queries, ring.values, ring.scales, blocks, lengths),
        *(rows, len(queries) // rows, count, pool, heads, head_dim, capacity, ring.values.itemsize),
    )
    return operand(out)


@functools.cache
def best_block_attention(placement: Placement, shape: AttentionShape, count: int) -> BlockAttention:
    """For rows of `count` blocks."""
    if placement.runs_cpu_kernels and native.available() and shape.head_dim % 8 == 0:
        return attend_natively

    def trial(kernel: BlockAttention) -> Tensor:
        ring, dim = Ring(shape, 3, placement), shape.heads * shape.head_dim
        contents = encode(noise(placement, *ring.values.shape), ring.values.dtype)
        for tensor, new in zip(ring.tensors, contents, strict=True):
            tensor.copy_(new)
        blocks = torch.arange(2 * count, device=placement.device).view(2, count) % 3
        lengths = torch.tensor([shape.capacity, 2], device=placement.device)
        queries = noise(placement, 4, dim, dtype=placement.product_dtype)
        return kernel(ring, blocks, lengths, queries, Operand.for_trial(placement, dim))

    return triton_or_reference("block_attention:attend", attend, placement, trial)
