"""Matrix products, with weights packed once for the device and the precision.

Every kernel maps float32 [rows, in] to float32 [rows, out] and treats each row on its own, so
one caller's values never affect another's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon.errors import StartupError
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native, trials
from antiphon_runtime.kernels.native_linear import VNNI_LANES, NativeLinear
from antiphon_runtime.kernels.operand import Operand, Product
from antiphon_runtime.kernels.quantization import (
    MIXED_GROUP,
    is_8_bit,
    quantize,
    quantize_mixed,
    quantize_rows,
)
from antiphon_runtime.kernels.quantized_linear import (
    TYPICAL_ROWS,
    OnednnInt8Linear,
    PlainMixedLinear,
    PlainQuantizedLinear,
    TorchInt4Linear,
)

Linear: TypeAlias = Callable[[Tensor], Tensor]
Kernel: TypeAlias = Callable[[Any, Tensor | None], Linear]  # made from a weight and a bias


def pack_linear(weight: Tensor, bias: Tensor | None, placement: Placement) -> Linear:
    """The fastest kernel that works here for a weight [out, in] of any float type."""
    kernel = best_kernel(placement)
    if kernel is NativeLinear and placement.precision == "int8" and _suits_mixing(weight):
        return NativeLinear(quantize_mixed(weight), None if bias is None else bias.float())
    return pack_with(kernel, weight, bias, placement)


def pack_head(weight: Tensor, placement: Placement) -> Linear:
    """The same for an output head, which keeps four more bits than the other matrices.

    No later layer averages its errors away, and a few channels of its input are far larger than the
    rest. Rounded like the others, it would cost more than all of them together.
    """
    if placement.precision == "int4":
        return pack_linear(weight, None, replace(placement, precision="int8"))
    if placement.precision != "int8" or is_8_bit(weight):
        return pack_linear(weight, None, placement)
    integers, scales = quantize_rows(weight)
    rounded = integers * scales[:, None]  # which every kernel holds exactly
    coarse = pack_linear(rounded, None, placement)
    rest = pack_linear(rounded.neg_().add_(weight), None, replace(placement, precision="int4"))
    return lambda x: coarse(x).add_(rest(x))


def pack_with(kernel: Kernel, weight: Tensor, bias: Tensor | None, placement: Placement) -> Linear:
    if bias is not None:
        bias = bias.to(placement.device, torch.float32)
    if kernel is OnednnInt8Linear:  # which rounds in its own way
        return kernel(weight, bias)
    if bits := placement.quantized_bits:
        return kernel(quantize(weight, bits).to(placement.device), bias)
    if kernel is NativeLinear and placement.precision == "int16":
        return NativeLinear(weight, bias, torch.int16)
    if (
        kernel is NativeLinear
        and placement.precision == "bfloat16"
        and native.multiplies_bfloat16()
    ):
        return NativeLinear(weight, bias, torch.bfloat16)
    dtype = torch.float32 if placement.precision == "int16" else placement.table_dtype
    if kernel is NativeLinear and weight.dtype == torch.bfloat16:
        dtype = weight.dtype  # it widens them as it reads: the same result from half the bytes
    return kernel(weight.to(placement.device, dtype).contiguous(), bias)


def reference_kernel(placement: Placement) -> Kernel:
    return PlainQuantizedLinear if placement.quantized_bits else PlainLinear


@cache
def best_kernel(placement: Placement) -> Kernel:
    bits, candidates = placement.quantized_bits, dict[str, Kernel]()
    if placement.runs_cpu_kernels:
        if native.matmul_lanes():
            candidates["the C matrix product"] = NativeLinear
        if placement.precision != "int16":
            portable: Kernel = {8: OnednnInt8Linear, 4: TorchInt4Linear, None: PackedLinear}[bits]
            candidates["torch's packed matrix product"] = portable
    elif placement.runs_triton and bits:
        candidates["Triton's matrix product"] = partial(_triton_linear, placement.operand_dtype)
    for name, kernel in candidates.items():
        failure = trials.find_failure(partial(_run_with_reference, kernel, placement), 0.02, 0.2)
        if trials.accept(name, placement, failure):
            return kernel
    if placement.precision == "int16":
        raise StartupError(
            "int16 needs the C kernels, on a CPU with AVX2 or Arm's dot products; choose float32"
        )
    return reference_kernel(placement)


def _suits_mixing(weight: Tensor) -> bool:
    """Weights that were stored in 8 bits are not mixed, as that would round them again."""
    if native.matmul_lanes() != VNNI_LANES or weight.shape[1] % MIXED_GROUP or is_8_bit(weight):
        return False
    return _mixed_product_works()


@cache
def _mixed_product_works() -> bool:
    def run() -> tuple[Tensor, Tensor]:
        noise = torch.randn(80, 128, generator=torch.Generator().manual_seed(0))
        x, weight = noise[:15], quantize_mixed(noise[15:])
        return NativeLinear(weight, None)(x), PlainMixedLinear(weight, None)(x)

    failure = trials.find_failure(run, 0.02, 0.2)
    return trials.accept(
        "the product of 8-bit inputs", Placement(torch.device("cpu"), "int8"), failure
    )


def _run_with_reference(kernel: Kernel, placement: Placement) -> tuple[Tensor, Tensor]:
    """The results of a kernel and of its reference on the same inputs, for the start-up trial.

    The fast operators are private to torch or depend on the device, so none is assumed to work. The
    inputs hold the largest possible values, to expose overflow, and come in several row counts,
    since each has its own tiling.
    """
    noise = torch.randn(34, 64, generator=torch.Generator().manual_seed(0))
    weight = torch.cat([torch.ones(16, 64), -torch.ones(16, 64), noise[:32]])
    if kernel is OnednnInt8Linear:  # it rounds in its own way, so give it nothing to round
        integers, scales = quantize_rows(weight)
        weight = integers * scales[:, None]
    x = torch.cat([torch.ones(1, 64), noise[32:]]).to(placement.device)

    def run(kernel: Kernel) -> Tensor:
        product = pack_with(kernel, weight, None, placement)
        return torch.cat([product(x.repeat(copies, 1)) for copies in (1, 8, 16, 32)])

    return run(kernel), run(reference_kernel(placement))


def _triton_linear(dtype: torch.dtype, weight: Any, bias: Tensor | None) -> Linear:
    from antiphon_runtime.kernels.gpu.matmul import TritonLinear

    return TritonLinear(weight, bias, dtype)


class PlainLinear(Product):
    """float32 or bfloat16 weights on any device. The reference of `PackedLinear`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.operand = Operand(weight.dtype)
        self._weight = weight
        self._bias = None if bias is None else bias.to(weight.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        return F.linear(x, self._weight, self._bias)


class PackedLinear:
    """float32 or bfloat16 weights in oneDNN's blocked layout."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._dtype = weight.dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        self._bias = None if bias is None else bias.to(weight.dtype)
        self._multiply: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        return self._multiply(x.to(self._dtype), self._weight, self._bias, "none", [], "").float()
