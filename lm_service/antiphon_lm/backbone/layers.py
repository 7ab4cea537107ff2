"""The gated layers that the temporal and the depth transformer are both made of."""

import torch
from torch import Tensor

from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.activations import Norm, gated_silu
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.layers.transformer import AnyLayer, Branch, Function, Layer


def load_layer_sets(
    weights: Weights, gatings: list[str], norm_eps: float, arrange_qkv: Function = lambda m: m
) -> list[AnyLayer]:
    """Splits a stored layer into one layer for each weight set in `gatings`. They share norms."""

    def pack_sets(fused: Tensor, rows_per_column: int) -> list[Linear]:
        sets = fused.split(rows_per_column * fused.shape[1])
        return [weights.pack(matrix) for matrix in sets[: len(gatings)]]

    norms = [weights.exact(f"norm{branch}.alpha").flatten() for branch in (1, 2)]
    matrices = zip(
        pack_sets(arrange_qkv(weights["self_attn.in_proj_weight"]), 3),
        pack_sets(weights["self_attn.out_proj.weight"], 1),
        (weights.linear(f"{gating}.linear_in.weight") for gating in gatings),
        (weights.linear(f"{gating}.linear_out.weight") for gating in gatings),
        strict=True,
    )
    return [_assemble(list(one_set), norms, norm_eps, weights.placement) for one_set in matrices]


def _assemble(
    matrices: list[Linear], norms: list[Tensor], eps: float, placement: Placement
) -> AnyLayer:
    if native := [matrix for matrix in matrices if isinstance(matrix, NativeLinear)]:
        return FusedLayer(native, norms, eps)
    return Layer(
        attention_norm=Norm(norms[0], None, eps),
        attention_in=matrices[0],
        attention_out=matrices[1],
        feedforward_norm=Norm(norms[1], None, eps),
        feedforward_in=matrices[2],
        activation=gated_silu,
        feedforward_out=matrices[3],
    ).placed(placement)


class FusedLayer:
    """A gated layer in five C kernel calls, with the norms, gate and residuals in the products."""

    def __init__(self, matrices: list[NativeLinear], norms: list[Tensor], eps: float) -> None:
        self._qkv, self._attention_out, self._widen, self._narrow = matrices
        self._attention_norm = norms[0] * self._qkv.column_scales
        self._feedforward_norm = norms[1] * self._widen.column_scales
        self._eps = eps

    def __call__(self, x: Tensor, attend: Function, branch: Branch | None = None) -> Tensor:
        mixed = attend(self._qkv.after_norm(x, self._attention_norm, self._eps))
        x = self._attention_out.plus_residual(x, mixed, gated=False)
        if branch:
            x = torch.add(*branch(x, None))
        hidden = self._widen.after_norm(x, self._feedforward_norm, self._eps)
        return self._narrow.plus_residual(x, hidden, gated=True)
