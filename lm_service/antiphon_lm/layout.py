"""The names and shapes of an LM's tensors in Kyutai's PyTorch layout."""

import math

from antiphon_lm.config import LmConfig, StackConfig
from antiphon_runtime.checkpoint.tensors import Shapes
from antiphon_runtime.placement import Placement


def embedding_names(config: LmConfig) -> list[str]:
    """The temporal transformer's table for each stream."""
    codebooks = config.spoken_codebooks + config.heard_codebooks
    return ["text_emb.weight", *(f"emb.{index}.weight" for index in range(codebooks))]


def depth_embedding_names(config: LmConfig) -> list[str]:
    """The table of each depth step, which embeds the token drawn just before it."""
    audio = (f"depformer_emb.{index}.weight" for index in range(config.spoken_codebooks - 1))
    return ["depformer_text_emb.weight", *audio]


def pause_head_names(config: LmConfig) -> list[str]:
    return [f"extra_heads.{index}.weight" for index in range(config.pause_heads)]


def tensor_shapes(config: LmConfig) -> Shapes:
    dim = config.temporal.dim
    shapes = _table_shapes(config, embedding_names(config), dim)
    shapes |= _stack_shapes("transformer", config.temporal, gatings=["gating"])
    shapes["out_norm.alpha"] = (1, 1, dim)
    shapes["text_linear.weight"] = (config.text_vocabulary, dim)
    shapes |= dict.fromkeys(pause_head_names(config), (config.pause_classes, dim))
    if depth := config.depth:
        steps = range(config.spoken_codebooks)
        shapes |= _table_shapes(config, depth_embedding_names(config), depth.dim)
        shapes |= _stack_shapes("depformer", depth, gatings=[f"gating.{step}" for step in steps])
        for step in steps:
            shapes[f"depformer_in.{step}.weight"] = (depth.dim, dim)
            shapes[f"linears.{step}.weight"] = (config.codebook_size, depth.dim)
    return shapes


def weight_bytes(config: LmConfig, placement: Placement) -> int:
    """The loaded size. Embedding tables stay as they are published, in bfloat16."""
    tables = {*embedding_names(config), *depth_embedding_names(config)}
    return sum(
        math.prod(shape) * (2 if name in tables else placement.bytes_per_weight)
        for name, shape in tensor_shapes(config).items()
    )


def _table_shapes(config: LmConfig, names: list[str], dim: int) -> Shapes:
    """A text table, then audio tables. Each has one more row, for its stream's start token."""
    text, *audio = names
    shapes: Shapes = {text: (config.text_vocabulary + 1, dim)}
    return shapes | dict.fromkeys(audio, (config.codebook_size + 1, dim))


def _stack_shapes(name: str, stack: StackConfig, gatings: list[str]) -> Shapes:
    """Each weight set has its own gating tensors, and its own rows of the attention tensors."""
    dim, weight_sets = stack.dim, len(gatings)
    layer: Shapes = {
        "norm1.alpha": (1, 1, dim),
        "norm2.alpha": (1, 1, dim),
        "self_attn.in_proj_weight": (weight_sets * 3 * dim, dim),
        "self_attn.out_proj.weight": (weight_sets * dim, dim),
    }
    for gating in gatings:
        layer[f"{gating}.linear_in.weight"] = (2 * stack.hidden, dim)
        layer[f"{gating}.linear_out.weight"] = (dim, stack.hidden)
    return {
        f"{name}.layers.{index}.{key}": shape
        for index in range(stack.layers)
        for key, shape in layer.items()
    }
