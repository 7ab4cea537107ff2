"""Loads the gated layers that the temporal and the depth transformer are both made of."""

from antiphon_runtime.checkpoint.tensors import Weights
from antiphon_runtime.transformer import Layer, gated_silu, rms_norm


def load_layer_sets(weights: Weights, gatings: list[str], norm_eps: float) -> list[Layer]:
    """One stored layer, as a `Layer` for each of its weight sets. They share the norms."""
    attention_norm = rms_norm(weights.exact("norm1.alpha"), norm_eps)
    feedforward_norm = rms_norm(weights.exact("norm2.alpha"), norm_eps)
    attention_ins = weights["self_attn.in_proj_weight"].chunk(len(gatings))
    attention_outs = weights["self_attn.out_proj.weight"].chunk(len(gatings))
    return [
        Layer(
            attention_norm=attention_norm,
            attention_in=weights.pack(attention_ins[index]),
            attention_out=weights.pack(attention_outs[index]),
            feedforward_norm=feedforward_norm,
            feedforward_in=weights.linear(f"{gating}.linear_in.weight"),
            activation=gated_silu,
            feedforward_out=weights.linear(f"{gating}.linear_out.weight"),
        )
        for index, gating in enumerate(gatings)
    ]
