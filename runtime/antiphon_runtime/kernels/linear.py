"""Matrix products, with weights packed once for the device and the precision.

Every kernel maps float32 [rows, in] to float32 [rows, out] and treats each row on its own, so
one caller's values never affect another's.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.kernels.quantization import quantize
from antiphon_runtime.kernels.quantized_linear import (
    TYPICAL_ROWS,
    OnednnInt8Linear,
    PlainQuantizedLinear,
    TorchInt4Linear,
)
from antiphon_runtime.placement import Placement

Linear: TypeAlias = Callable[[Tensor], Tensor]
Kernel: TypeAlias = Callable[[Any, Tensor | None], Linear]  # made from a weight and a bias

log = logging.getLogger(__name__)


def pack_linear(weight: Tensor, bias: Tensor | None, placement: Placement) -> Linear:
    """The fastest kernel that works here for a weight [out, in] of any float type."""
    return pack_with(best_kernel(placement), weight, bias, placement)


def pack_with(kernel: Kernel, weight: Tensor, bias: Tensor | None, placement: Placement) -> Linear:
    if bias is not None:
        bias = bias.to(placement.device, torch.float32)
    if bits := placement.quantized_bits:
        return kernel(quantize(weight, bits).to(placement.device), bias)
    return kernel(weight.to(placement.device, placement.table_dtype).contiguous(), bias)


def twin_kernel(placement: Placement) -> Kernel:
    return PlainQuantizedLinear if placement.quantized_bits else PlainLinear


@functools.cache
def best_kernel(placement: Placement) -> Kernel:
    bits, candidates = placement.quantized_bits, list[Kernel]()
    if placement.device.type == "cuda":
        candidates += [_triton_linear] if bits else []
    else:
        candidates += [NativeLinear] if native.matmul_lanes() else []
        candidates += [{8: OnednnInt8Linear, 4: TorchInt4Linear, None: PackedLinear}[bits]]
    working = (kernel for kernel in candidates if _agrees_with_twin(kernel, placement))
    return next(working, twin_kernel(placement))


def _agrees_with_twin(kernel: Kernel, placement: Placement) -> bool:
    """The operators are private to torch and depend on the device, so they are tried, not assumed.

    The largest values that they can meet expose any overflow.
    """
    noise = torch.randn(34, 64, generator=torch.Generator().manual_seed(0))
    weight = torch.cat([torch.ones(16, 64), -torch.ones(16, 64), noise[:32]])
    x = torch.cat([torch.ones(1, 64), noise[32:]]).to(placement.device)
    expected = pack_with(twin_kernel(placement), weight, None, placement)(x)
    try:
        return torch.allclose(pack_with(kernel, weight, None, placement)(x), expected, 0.02, 0.2)
    except Exception as error:  # a compiler or a driver can raise anything
        level = logging.WARNING if placement.device.type == "cuda" else logging.DEBUG
        log.log(
            level, "a matrix kernel does not run in %s, so a slower one will: %s", placement, error
        )
        return False


def _triton_linear(weight: Any, bias: Tensor | None) -> Linear:
    from antiphon_runtime.kernels.gpu.matmul import TritonLinear

    return TritonLinear(weight, bias)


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
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        self._bias = None if bias is None else bias.to(weight.dtype)
        self._multiply: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        return self._multiply(x.to(self._dtype), self._weight, self._bias, "none", [], "").float()
