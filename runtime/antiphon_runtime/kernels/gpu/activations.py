"""The residual with the norm, and the gate, each in one pass. References: `activations`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.activations import Norm
from antiphon_runtime.kernels.operand import Operand

_GATE_COLUMNS = 1024


@triton.jit
def store_operand(
    row: tl.tensor, scales: tl.tensor, column: tl.tensor, values: tl.tensor, inside: tl.tensor
) -> None:
    """Writes float32 values to a row of the next product's input, in its `Operand`'s form."""
    if scales is not None:
        values *= tl.load(scales + column, inside, 0.0)
    tl.store(row + column, values.to(row.dtype.element_ty), inside)


@triton.jit
def add_and_norm_row(
    out: tl.tensor,
    out_scales: tl.tensor,
    total: tl.tensor,
    x: tl.tensor,
    change: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    eps: tl.float32,
    DIM: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * DIM, tl.arange(0, PADDED)
    inside = column < DIM
    values = tl.load(x + row + column, inside, 0.0)
    if change is not None:
        values += tl.load(change + row + column, inside, 0.0).to(tl.float32)
        tl.store(total + row + column, values, inside)
    if bias is not None:
        values = tl.where(inside, values - tl.sum(values) / DIM, 0.0)
    values *= tl.rsqrt(tl.sum(values * values) / DIM + eps) * tl.load(scale + column, inside, 0.0)
    if bias is not None:
        values += tl.load(bias + column, inside, 0.0)
    store_operand(out + row, out_scales, column, values, inside)


def add_and_norm(
    x: Tensor, change: Tensor | None, norm: Norm, operand: Operand
) -> tuple[Tensor, Tensor]:
    x, (rows, dim) = x.contiguous(), x.shape
    total = x if change is None else torch.empty_like(x)
    out, padded = torch.empty_like(x, dtype=operand.dtype), triton.next_power_of_2(dim)
    add_and_norm_row[(rows,)](
        *(out, operand.scales, total, x, change, norm.scale, norm.bias, norm.eps),
        DIM=dim,
        PADDED=padded,
        num_warps=8 if padded > 2048 else 4,
    )
    return total, out


@triton.jit
def gate_columns(
    out: tl.tensor, out_scales: tl.tensor, x: tl.tensor, hidden: tl.int32, COLUMNS: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * hidden
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = column < hidden
    gates = tl.load(x + 2 * row + column, inside, 0.0).to(tl.float32)
    values = tl.load(x + 2 * row + hidden + column, inside, 0.0).to(tl.float32)
    store_operand(out + row, out_scales, column, gates * tl.sigmoid(gates) * values, inside)


def gate(x: Tensor, operand: Operand) -> Tensor:
    rows, hidden = len(x), x.shape[1] // 2
    out = x.new_empty(rows, hidden, dtype=operand.dtype)
    grid = (rows, triton.cdiv(hidden, _GATE_COLUMNS))
    gate_columns[grid](out, operand.scales, x, hidden, COLUMNS=_GATE_COLUMNS)
    return out
