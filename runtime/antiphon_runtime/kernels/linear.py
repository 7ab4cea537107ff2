"""Matrix products, with weights packed once for the device and the precision.

Every kernel maps float32 [rows, in] to float32 [rows, out] and treats each row on its own, so
one caller's values never affect another's.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.placement import Placement

Linear: TypeAlias = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 16  # oneDNN picks a weight layout for a batch size; this one suits 1 to 1000s
_BLOCK_WEIGHTS = 1 << 19  # weights converted at a time: 2 MB as float32, so they stay in cache


def pack_linear(weight: Tensor, bias: Tensor | None, placement: Placement) -> Linear:
    """The fastest kernel that works here for a weight [out, in] of any float type."""
    device = placement.device
    if bias is not None:
        bias = bias.to(device, torch.float32)
    if placement.precision == "int8":
        integers, scales = quantize_rows(weight)
        if device.type == "cpu" and onednn_runs(torch.int8):
            return PackedInt8Linear(integers, scales, bias)
        return PlainInt8Linear(integers.to(device), scales.to(device), bias)
    dtype = torch.float32 if placement.precision == "float32" else torch.bfloat16
    kernel = PackedLinear if device.type == "cpu" and onednn_runs(dtype) else PlainLinear
    return kernel(weight.to(device, dtype).contiguous(), bias)


def quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """int8 [out, in] and float32 scales [out] whose product is nearest to the weight."""
    integers = torch.empty(weight.shape, dtype=torch.int8)
    scales = torch.empty(len(weight))
    block_rows = min(len(weight), max(1, _BLOCK_WEIGHTS // weight.shape[1]))
    buffer = torch.empty(block_rows, weight.shape[1])  # reused: fresh pages would cost the most
    for source, target, scale in zip(
        weight.split(block_rows), integers.split(block_rows), scales.split(block_rows), strict=True
    ):
        block = buffer[: len(source)].copy_(source)
        scale.copy_(torch.maximum(block.amax(1), -block.amin(1)).clamp_(min=1e-30) / 127)
        target.copy_(block.div_(scale[:, None]).round_())
    return integers, scales


class PlainLinear:
    """float32 or bfloat16 weights on any device. The twin of `PackedLinear`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = None if bias is None else bias.to(weight.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self._weight.dtype), self._weight, self._bias).float()


class PackedLinear:
    """float32 or bfloat16 weights in oneDNN's blocked layout."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._dtype = weight.dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        self._bias = None if bias is None else bias.to(weight.dtype)
        self._multiply: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        return self._multiply(x.to(self._dtype), self._weight, self._bias, "none", [], "").float()


class PlainInt8Linear:
    """int8 weights on any device, widened as they are used. The twin of `PackedInt8Linear`."""

    def __init__(self, integers: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        on_cpu = integers.device.type == "cpu"
        block_rows = max(1, _BLOCK_WEIGHTS // integers.shape[1]) if on_cpu else len(integers)
        self._dtype = torch.float32 if on_cpu else torch.bfloat16
        self._blocks = integers.split(block_rows)
        self._scales = scales
        self._bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        products = [F.linear(x, block.to(self._dtype)) for block in self._blocks]
        y = torch.cat(products, dim=1) * self._scales
        return y if self._bias is None else y.add_(self._bias)


class PackedInt8Linear:
    """int8 weights in oneDNN's blocked layout, multiplied as integers.

    Each input row is scaled to 14 bits and split into two 7-bit digits, which pass through the
    weights together. Reading the weights is what takes the time, so the second digit is nearly
    free, and it stops an outlier channel from rounding all the others to zero. Digits of 8 bits
    would overflow the 16-bit partial sums of CPUs without VNNI.
    """

    _DIGIT_BITS = 7
    _DIGIT_ZERO = 64
    _LARGEST = 63 * 128 + 63  # the largest magnitude that two digits around _DIGIT_ZERO hold

    def __init__(self, integers: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        inputs = integers.shape[1]
        self._weight = torch.ops.onednn.qlinear_prepack(integers, [_TYPICAL_ROWS, inputs])
        self._scales = scales
        self._zero_points = torch.zeros(len(scales), dtype=torch.int32)
        self._bias = bias
        self._multiply: Callable[..., Tensor] = torch.ops.onednn.qlinear_pointwise.default
        # Tensors, because wrapping a Python number costs as much as one of these small operations.
        self._offset = torch.tensor(self._DIGIT_ZERO * 129 + 0.5)  # the half makes truncation round
        self._shifts = torch.tensor([0, self._DIGIT_BITS], dtype=torch.int16).view(2, 1, 1)
        self._digit_mask = torch.tensor(127, dtype=torch.uint8)

    def __call__(self, x: Tensor) -> Tensor:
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


@functools.cache
def onednn_runs(dtype: torch.dtype) -> bool:
    """Whether the packed kernel runs on this CPU and agrees with its twin.

    The operators are private to torch and depend on the instruction set, so they are tried rather
    than assumed. The largest values that they can meet expose any overflow.
    """
    weight = torch.ones(32, 64)
    weight[::2] = -1
    x = torch.stack([torch.ones(64), torch.linspace(-1, 0.5, 64)])
    try:
        if dtype == torch.int8:
            result = PackedInt8Linear(*quantize_rows(weight), None)(x)
        else:
            result = PackedLinear(weight.to(dtype), None)(x)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(result, x @ weight.T, rtol=0.01)
