"""A product with 8- or 4-bit weights, widened in registers. Reference: `PlainQuantizedLinear`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.operand import Operand, Product
from antiphon_runtime.kernels.quantization import Quantized


@triton.jit(do_not_specialize=["rows"])
def multiply(
    out: tl.tensor,
    x: tl.tensor,
    integers: tl.tensor,
    scales: tl.tensor,
    row_scales: tl.tensor,
    rows: tl.int32,
    outputs: tl.int32,
    inputs: tl.int32,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    weight_row = tl.minimum(output, outputs - 1).to(tl.int64)[:, None]
    x_row = x + tl.minimum(row, rows - 1) * inputs
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    groups = tl.cdiv(inputs, 32)
    if BITS == 8:
        for start in range(0, groups, DEPTH // 32):
            for offset in tl.static_range(DEPTH // 32):
                column = 32 * (start + offset) + tl.arange(0, 32)[None, :]
                values = tl.load(x_row + column, column < inputs, 0.0)
                group = weight_row * groups + tl.minimum(start + offset, groups - 1)
                weights = tl.load(integers + 32 * group + tl.arange(0, 32)[None, :])
                scale = tl.trans(tl.load(scales + group))
                # Scaling the sums, and not the weights, leaves those exact in bfloat16.
                sums = tl.dot(values, tl.trans(weights.to(values.dtype)), None, "ieee")
                total += sums * scale.to(tl.float32)
        total *= tl.trans(tl.load(row_scales + weight_row))
    else:
        for start in range(0, groups, DEPTH // 32):
            group = start + tl.arange(0, DEPTH // 32)[None, :]
            byte = 16 * start + tl.arange(0, DEPTH // 2)[None, :]
            pairs = tl.load(integers + weight_row * 16 * groups + byte, byte < 16 * groups, 0)
            pairs = tl.reshape(pairs, OUTPUTS, DEPTH // 32, 16)
            # Two bfloat16s as one word. Each is a float32's upper half, so any card can widen it.
            factors = tl.load(scales + weight_row * groups + group, group < groups, 0)[:, :, None]
            minimum = (factors << 16).to(tl.float32, bitcast=True)
            scale = (factors >> 16 << 16).to(tl.float32, bitcast=True)
            for half in tl.static_range(2):
                column = byte // 16 * 32 + 16 * half + byte % 16
                values = tl.load(x_row + column, column < inputs, 0.0)
                widened = ((pairs >> 4 * half & 15).to(tl.float32) * scale + minimum).to(
                    values.dtype
                )
                weights = tl.reshape(widened, OUTPUTS, DEPTH // 2)
                total = tl.dot(values, tl.trans(weights), total, "ieee")
    tl.store(
        out + row * outputs + output[None, :], total, (row < rows) & (output[None, :] < outputs)
    )


def _tiling(rows: int, dtype: torch.dtype) -> dict[str, int]:
    """The tile sizes. Tiles are narrow, so that even a few rows fill a GPU's processors."""
    return {
        "ROWS": min(max(triton.next_power_of_2(rows), 16), 64),
        "OUTPUTS": 32 if rows <= 64 else 64,
        "DEPTH": 128 if dtype == torch.bfloat16 else 32,  # float32 dots are unrolled
    }


class TritonLinear(Product):
    """A matrix product with 8- or 4-bit weights, on a GPU."""

    def __init__(
        self, weight: Quantized, bias: Tensor | None, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the one to multiply in."""
        self.operand = Operand(dtype, weight.column_scales)
        self._bits = weight.bits
        scales = weight.scales if weight.bits == 8 else weight.scales.view(torch.int32)
        self._weight = (weight.integers, scales, weight.row_scales)
        self._bias = bias

    def multiply(self, x: Tensor) -> Tensor:
        (rows, inputs), outputs, tiling = x.shape, len(self._weight[0]), _tiling(len(x), x.dtype)
        out = x.new_empty(rows, outputs, dtype=torch.float32)
        grid = (triton.cdiv(rows, tiling["ROWS"]), triton.cdiv(outputs, tiling["OUTPUTS"]))
        multiply[grid](out, x, *self._weight, rows, outputs, inputs, BITS=self._bits, **tiling)
        return out if self._bias is None else out.add_(self._bias)
