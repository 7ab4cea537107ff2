"""A product with 8- or 4-bit weights, widened in registers. The twin is `PlainQuantizedLinear`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.quantization import Quantized

_BLOCK_OUTPUTS, _BLOCK_INPUTS = 32, 128  # narrow, so that few rows still fill a GPU's processors


@triton.jit
def multiply(
    out: tl.tensor,
    x: tl.tensor,
    integers: tl.tensor,
    scales: tl.tensor,
    rows: tl.int32,
    outputs: tl.int32,
    INPUTS: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    weight_row = tl.minimum(output, outputs - 1)[:, None]
    x_row = x + tl.minimum(row, rows - 1) * INPUTS
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    if BITS == 8:
        for start in range(0, INPUTS, DEPTH):
            column = start + tl.arange(0, DEPTH)[None, :]
            values = tl.load(x_row + column, column < INPUTS, 0.0)
            weights = tl.load(integers + weight_row * INPUTS + column, column < INPUTS, 0)
            total = tl.dot(values, tl.trans(weights.to(values.dtype)), total)
        total *= tl.trans(tl.load(scales + weight_row))
    else:
        groups: tl.constexpr = (INPUTS + 31) // 32
        for start in range(0, 16 * groups, DEPTH // 2):
            byte = start + tl.arange(0, DEPTH // 2)[None, :]
            inside = byte < 16 * groups
            pairs = tl.load(integers + weight_row * 16 * groups + byte, inside, 0)
            factors = scales + 2 * (weight_row * groups + byte // 16)
            minimum = tl.load(factors, inside, 0.0).to(tl.float32)
            scale = tl.load(factors + 1, inside, 0.0).to(tl.float32)
            for half in tl.static_range(2):
                column = byte // 16 * 32 + 16 * half + byte % 16
                values = tl.load(x_row + column, column < INPUTS, 0.0)
                widened = (pairs >> 4 * half & 15).to(tl.float32) * scale + minimum
                total = tl.dot(values, tl.trans(widened.to(values.dtype)), total)
    tl.store(
        out + row * outputs + output[None, :], total, (row < rows) & (output[None, :] < outputs)
    )


def constants(rows: int, inputs: int, bits: int) -> dict[str, int]:
    block_rows = min(max(triton.next_power_of_2(rows), 16), 64)
    blocks = {
        "ROWS": block_rows,
        "OUTPUTS": _BLOCK_OUTPUTS * (1 + (rows > 64)),
        "DEPTH": _BLOCK_INPUTS,
    }
    return {"INPUTS": inputs, "BITS": bits} | blocks


class TritonLinear:
    def __init__(self, weight: Quantized, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias
        # Triton's interpreter, which runs on the CPU, cannot multiply bfloat16.
        self._dtype = torch.float32 if weight.scales.is_cpu else torch.bfloat16

    def __call__(self, x: Tensor) -> Tensor:
        weight, (rows, inputs), outputs = self._weight, x.shape, len(self._weight.scales)
        scaled = torch.mul(x, weight.column_scales, out=x.new_empty(x.shape, dtype=self._dtype))
        out, sizes = x.new_empty(rows, outputs), constants(rows, inputs, weight.bits)
        grid = (triton.cdiv(rows, sizes["ROWS"]), triton.cdiv(outputs, sizes["OUTPUTS"]))
        multiply[grid](out, scaled, weight.integers, weight.scales, rows, outputs, **sizes)
        return out if self._bias is None else out.add_(self._bias)
