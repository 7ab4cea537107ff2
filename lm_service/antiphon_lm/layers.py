"""Loads the gated layers that the temporal and the depth transformer are both made of."""

from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.transformer import Layer, gated_silu, rms_norm


def load_layer_sets(weights: Weights, gatings: list[str], norm_eps: float) -> list[Layer]:
    """One stored layer, as a `Layer` for each of its first weight sets. They share the norms."""
    attention_norm = rms_norm(weights.exact("norm1.alpha"), norm_eps)
    feedforward_norm = rms_norm(weights.exact("norm2.alpha"), norm_eps)

    def pack_sets(name: str, rows_per_column: int) -> list[Linear]:
        fused = weights[name]
        sets = fused.split(rows_per_column * fused.shape[1])
        return [weights.pack(matrix) for matrix in sets[: len(gatings)]]

    attention_ins = pack_sets("self_attn.in_proj_weight", 3)
    attention_outs = pack_sets("self_attn.out_proj.weight", 1)
    return [
        Layer(
            attention_norm=attention_norm,
            attention_in=attention_ins[index],
            attention_out=attention_outs[index],
            feedforward_norm=feedforward_norm,
            feedforward_in=weights.linear(f"{gating}.linear_in.weight"),
            activation=gated_silu,
            feedforward_out=weights.linear(f"{gating}.linear_out.weight"),
        )
        for index, gating in enumerate(gatings)
    ]
