"""Attention over the few steps of one frame, which have no positions and need no ring."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.trials import noise, triton_or_reference

DepthAttention: TypeAlias = Callable[[Tensor, int, Tensor, Operand], Tensor]


def attend(cache: Tensor, step: int, qkv: Tensor, operand: Operand | None = None) -> Tensor:
    """Maps [rows, 3 * dim] to [rows, dim], over a cache [2, rows, heads, steps, head_dim]."""
    if operand is not None:
        return operand(attend(cache, step, qkv.float()))
    _, rows, heads, _, head_dim = cache.shape
    qkv = qkv.view(rows, 3, heads, 1, head_dim).transpose(0, 1)
    cache[:, :, :, step : step + 1] = qkv[1:]
    keys, values = cache[:, :, :, : step + 1].unbind()
    return F.scaled_dot_product_attention(qkv[0], keys, values).reshape(rows, -1).contiguous()


def attend_natively(
    cache: Tensor, step: int, qkv: Tensor, operand: Operand | None = None
) -> Tensor:
    """The same by the C kernel."""
    out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
    native.call("attend_in_frame", out, cache, qkv, step, *cache.shape[1:])
    return out if operand is None else operand(out)


@functools.cache
def best_attend(placement: Placement, heads: int, steps: int, head_dim: int) -> DepthAttention:
    if placement.runs_cpu_kernels and native.available() and head_dim % 8 == 0:
        return attend_natively

    def trial(kernel: DepthAttention) -> Tensor:
        cache = noise(placement, 2, 2, heads, steps, head_dim)
        qkv = noise(placement, 2, 3 * heads * head_dim, dtype=placement.product_dtype)
        operand = Operand.for_trial(placement, heads * head_dim)
        return torch.cat([kernel(cache, step, qkv, operand) for step in (0, steps - 1)])

    return triton_or_reference("depth_attention:attend", attend, placement, trial)
