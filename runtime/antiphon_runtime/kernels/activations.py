"""The operations between a layer's matrix products: the residual add with the norm, and the gate.

Each takes a product's result in whatever type it has, works in float32, and returns the form that
the next product needs (its `Operand`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.trials import noise, triton_or_reference


@dataclass(frozen=True)
class Norm:
    """LayerNorm, or without a bias, the RMS norm."""

    scale: Tensor
    bias: Tensor | None
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return F.rms_norm(x, list(self.scale.shape), self.scale, self.eps)
        return F.layer_norm(x, self.scale.shape, self.scale, self.bias, self.eps)


AddAndNorm: TypeAlias = Callable[[Tensor, Tensor | None, Norm, Operand], tuple[Tensor, Tensor]]
Activation: TypeAlias = Callable[[Tensor, Operand], Tensor]


def add_and_norm(
    x: Tensor, change: Tensor | None, norm: Norm, operand: Operand
) -> tuple[Tensor, Tensor]:
    """The sum of x [rows, dim] and any change, and the sum's norm."""
    if change is not None:
        x = x + change
    return x, operand(norm(x))


def gated_silu(x: Tensor) -> Tensor:
    """Maps [rows, (gate, value)] to [rows, hidden]."""
    gates, values = x.chunk(2, dim=-1)
    return F.silu(gates).mul_(values)


def gate(x: Tensor, operand: Operand) -> Tensor:
    return operand(gated_silu(x.float()))


@cache
def best_add_and_norm(placement: Placement, dim: int, has_bias: bool) -> AddAndNorm:
    def trial(kernel: AddAndNorm) -> Tensor:
        scale, bias = (row.clone() for row in noise(placement, 2, dim))
        norm = Norm(scale, bias if has_bias else None, 1e-5)
        x, operand = 1 + noise(placement, 3, dim), Operand.for_trial(placement, dim)
        changes = [None, x.flip(0).to(placement.product_dtype)]
        return torch.cat(
            [y.float() for change in changes for y in kernel(x, change, norm, operand)]
        )

    return triton_or_reference("activations:add_and_norm", add_and_norm, placement, trial)


@cache
def best_gate(placement: Placement) -> Activation:
    def trial(kernel: Activation) -> Tensor:
        hidden = 1040  # more than one program's share
        x = noise(placement, 3, 2 * hidden, dtype=placement.product_dtype)
        return kernel(x, Operand.for_trial(placement, hidden))

    return triton_or_reference("activations:gate", gate, placement, trial)
