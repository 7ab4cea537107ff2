"""The names and shapes of an LM's tensors in Kyutai's PyTorch layout."""

import math
from dataclasses import replace

from antiphon_lm.backbone.config import CONDITIONERS, BackboneConfig, StackConfig
from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.devices.placement import Placement

_HEADS = ("text_linear.", "linears.")


def embedding_names(config: BackboneConfig) -> list[str]:
    """The temporal transformer's table for each stream."""
    codebooks = config.spoken_codebooks + config.heard_codebooks
    return ["text_emb.weight", *(f"emb.{index}.weight" for index in range(codebooks))]


def depth_embedding_names(steps: int) -> list[str]:
    """The table of each depth step, which embeds the token drawn just before it."""
    audio = (f"depformer_emb.{index}.weight" for index in range(steps - 1))
    return ["depformer_text_emb.weight", *audio]


def low_rank_name(table: str) -> str:
    return table.removesuffix("weight") + "low_rank.weight"


def pause_head_names(config: BackboneConfig) -> list[str]:
    return [f"extra_heads.{index}.weight" for index in range(config.pause_heads)]


def tensor_shapes(config: BackboneConfig) -> Shapes:
    dim = config.temporal.dim
    shapes = _table_shapes(config, embedding_names(config), dim)
    shapes |= _stack_shapes("transformer", config.temporal, gatings=["gating"])
    shapes["out_norm.alpha"] = (1, 1, dim)
    shapes["text_linear.weight"] = (config.text_vocabulary, dim)
    shapes |= dict.fromkeys(pause_head_names(config), (config.pause_classes, dim))
    for condition in config.conditions:
        prefix = f"{CONDITIONERS}.{condition.name}"
        shapes[f"{prefix}.embed.weight"] = condition.shape
        shapes[f"{prefix}.output_proj.weight"] = (dim, condition.shape[1])
        shapes[f"{prefix}.learnt_padding"] = (1, 1, dim)
    if depth := config.depth:
        steps, sets = len(config.depth_schedule), range(max(config.depth_schedule) + 1)
        tables = depth_embedding_names(steps)
        shapes |= _table_shapes(config, tables, config.depth_rank or depth.dim)
        if config.depth_rank:
            shapes |= dict.fromkeys(map(low_rank_name, tables), (depth.dim, config.depth_rank))
        shapes |= _stack_shapes("depformer", depth, gatings=[f"gating.{n}" for n in sets])
        shapes |= {f"depformer_in.{n}.weight": (depth.dim, dim) for n in sets}
        shapes |= {f"linears.{n}.weight": (config.codebook_size, depth.dim) for n in range(steps)}
        for step in range(steps if config.has_depth_norms else 0):
            for part in ("weight", "bias"):
                shapes[f"depformer_norms.{step}.{part}"] = (depth.dim,)
    return shapes | config.own_shapes(shapes)


def matrix_names(config: BackboneConfig) -> set[str]:
    """The tensors that are multiplied at the chosen precision."""
    prefixes = ("transformer.", "depformer.", "depformer_in.", *_HEADS)
    return {
        name
        for name, shape in tensor_shapes(config).items()
        if len(shape) == 2 and (name.startswith(prefixes) or ".low_rank." in name)
    }


def without_unused_steps(config: BackboneConfig) -> BackboneConfig:
    return replace(config, depth_schedule=config.depth_schedule[: config.spoken_codebooks])


def weight_bytes(config: BackboneConfig, placement: Placement, prefix: str = "") -> int:
    """The loaded size of the tensors whose names start with the prefix."""
    matrices = matrix_names(config)

    def bytes_per_weight(name: str) -> float:
        if name.startswith(_HEADS):
            return placement.bytes_per_head_weight
        return placement.bytes_per_weight if name in matrices else placement.table_dtype.itemsize

    return sum(
        int(math.prod(shape) * bytes_per_weight(name))
        for name, shape in tensor_shapes(without_unused_steps(config)).items()
        if name.startswith(prefix)
    )


def _table_shapes(config: BackboneConfig, names: list[str], dim: int) -> Shapes:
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
        "self_attn.in_proj_weight": (weight_sets * (dim + 2 * dim // stack.group), dim),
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
