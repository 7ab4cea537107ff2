"""Products with 8- and 4-bit weights: PyTorch's CPU operators, and a reference for any device."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels.hadamard import mix_channels
from antiphon_runtime.kernels.operand import Product
from antiphon_runtime.kernels.quantization import (
    GROUP,
    MIXED_GROUP,
    Mixed,
    Quantized,
    column_scales,
    float_blocks,
    is_8_bit,
    quantize_rows,
)

TYPICAL_ROWS = 16  # oneDNN picks a weight layout for a batch size; this one suits 1 to 1000s


class PlainQuantizedLinear(Product):
    """A quantised product for any device, which converts the weights to float32 on each use."""

    def __init__(self, weight: Quantized, bias: Tensor | None) -> None:
        self._blocks = list(weight.blocks())
        self._column_scales = weight.column_scales
        self._bias = bias

    def multiply(self, x: Tensor) -> Tensor:
        x = x * self._column_scales
        y = torch.cat([F.linear(x, block.widened()) for block in self._blocks], dim=1)
        return y if self._bias is None else y.add_(self._bias)


class PlainMixedLinear:
    """The reference of the C kernel's product of mixed weights and 8-bit inputs."""

    def __init__(self, weight: Mixed, bias: Tensor | None) -> None:
        self._weight = (weight.integers * weight.scales[:, :, None].float()).flatten(1)
        self._column_scales, self._bias = weight.column_scales, bias

    def __call__(self, x: Tensor) -> Tensor:
        groups = mix_channels(x * self._column_scales).view(len(x), -1, MIXED_GROUP)
        scales = groups.abs().amax(2, keepdim=True).clamp_(min=1e-30) / 127
        return F.linear(((groups / scales).round_() * scales).flatten(1), self._weight, self._bias)


class OnednnInt8Linear:
    """An int8 product by oneDNN, for CPUs without the native kernel.

    oneDNN has one scale for a whole row, so the channels are mixed first, which leaves no outliers.

    Each input is rounded to 14 bits and split into two 7-bit digits, which go through the weights
    in one pass. Digits of 8 bits would overflow the 16-bit partial sums of CPUs without VNNI.
    """

    _DIGIT_BITS = 7
    _DIGIT_ZERO = 64
    _LARGEST = 63 * 128 + 63  # the largest magnitude that two digits around _DIGIT_ZERO hold

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._column_scales = None if is_8_bit(weight) else column_scales(weight)
        integers = torch.empty(weight.shape, dtype=torch.int8)
        self._scales = torch.empty(len(weight))
        for rows, block in float_blocks(weight):
            if self._column_scales is not None:
                block = mix_channels(block.div_(self._column_scales))
            integers[rows], self._scales[rows] = quantize_rows(block)
        self._weight = torch.ops.onednn.qlinear_prepack(integers, [TYPICAL_ROWS, weight.shape[1]])
        self._zero_points = torch.zeros(len(weight), dtype=torch.int32)
        self._bias = bias
        self._multiply: Callable[..., Tensor] = torch.ops.onednn.qlinear_pointwise.default
        # Tensors, because wrapping a Python number costs as much as one of these small operations.
        self._offset = torch.tensor(self._DIGIT_ZERO * 129 + 0.5)  # the half makes truncation round
        self._shifts = torch.tensor([0, self._DIGIT_BITS], dtype=torch.int16).view(2, 1, 1)
        self._digit_mask = torch.tensor(127, dtype=torch.uint8)

    def __call__(self, x: Tensor) -> Tensor:
        if self._column_scales is not None:
            x = mix_channels(x * self._column_scales)
        peak = x.abs().amax(1, keepdim=True).clamp_min_(1e-30)
        scaled = torch.addcdiv(self._offset, x, peak, value=self._LARGEST).to(torch.int16)
        digits = (scaled >> self._shifts).to(torch.uint8).bitwise_and_(self._digit_mask)
        low, high = self._multiply(
            *(digits, 1 / self._LARGEST, self._DIGIT_ZERO),
            *(self._weight, self._scales, self._zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        ).unbind()
        y = torch.add(low, high, alpha=1 << self._DIGIT_BITS).mul_(peak)
        return y if self._bias is None else y.add_(self._bias)


class TorchInt4Linear:
    """torch's own int4 product, for CPUs without the native kernel. It takes bfloat16 inputs."""

    def __init__(self, weight: Quantized, bias: Tensor | None) -> None:
        self._outputs, self._column_scales, self._bias = (
            len(weight.scales),
            weight.column_scales,
            bias,
        )
        rows = (0, 0, 0, 0, 0, -self._outputs % 16)
        integers, scales = F.pad(weight.integers, rows), F.pad(weight.scales, rows)
        values = torch.cat([integers & 15, integers >> 4], dim=2).flatten(1).int()
        self._weight = torch.ops.aten._convert_weight_to_int4pack_for_cpu(values, 1)
        minimum, scale = scales.transpose(0, 1).unbind(2)
        self._scales = torch.stack([scale, minimum + 8 * scale], dim=2)  # it counts from the middle

    def __call__(self, x: Tensor) -> Tensor:
        x = F.pad(x * self._column_scales, (0, -x.shape[1] % GROUP)).bfloat16()
        product: Tensor = torch.ops.aten._weight_int4pack_mm_for_cpu(
            x, self._weight, GROUP, self._scales
        )
        y = product[:, : self._outputs].float()
        return y if self._bias is None else y.add_(self._bias)
