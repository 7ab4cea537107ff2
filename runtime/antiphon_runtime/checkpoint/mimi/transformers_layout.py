"""Mimi as the `transformers` library saves it, which is the layout of `kyutai/mimi`."""

from functools import partial

from antiphon_runtime.checkpoint.layouts import (
    Layout,
    Recipe,
    Shapes,
    interleave_rotary_pairs,
    renamed,
)

_RENAMES = {
    r"\.model\.": ".layers.",
    r"(\.conv|\.convtr)+\.": ".conv.",
    r"\.transformer\.": ".",
    r"out_proj\.": "o_proj.",
    r"linear(\d)": r"mlp.fc\1",
    "norm1": "input_layernorm",
    "norm2": "post_attention_layernorm",
    "layer_scale_1": "self_attn_layer_scale",
    "layer_scale_2": "mlp_layer_scale",
    "rvq_first": "semantic_residual_vector_quantizer",
    "rvq_rest": "acoustic_residual_vector_quantizer",
    r"\.vq\.": ".",
    r"\._": ".",
    "embedding_sum": "embed_sum",
}


def transformers_layout(shapes: Shapes, heads: int) -> Layout:
    recipes = {}
    for name, shape in shapes.items():
        stored = renamed(_RENAMES, name)
        if (layer := stored.removesuffix("in_proj_weight")) == stored:
            recipes[name] = Recipe({stored: shape})
        else:
            parts: Shapes = {f"{layer}{part}_proj.weight": shape[1:] * 2 for part in "qkv"}
            dim = shape[1]
            arrange = partial(interleave_rotary_pairs, rotated=2 * dim, head_dim=dim // heads)
            recipes[name] = Recipe(parts, arrange=arrange)
    return Layout("transformers", shapes, recipes)
