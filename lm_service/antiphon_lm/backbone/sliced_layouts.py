"""The Candle and MLX layouts, which store each depth step as a slice with all its own tensors."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_runtime.checkpoint.layouts import Layout, Recipe, Shapes, renamed

_MLX_RENAMES = {
    r"^emb\.": "audio_embs.",
    r"^depformer\.": "depformer.slices.",
    r"\.alpha$": ".weight",
    "in_proj_weight": "in_proj.weight",
}


def sliced_layout(title: Literal["Candle", "MLX"], config: BackboneConfig) -> Layout:
    """MLX's differs from Candle's in some names, and in that its norms are flat."""
    shapes, recipes = tensor_shapes(config), {}
    rename = partial(renamed, _MLX_RENAMES if title == "MLX" else {})
    for name, (rows, *rest) in shapes.items():
        groups = [list(map(rename, names)) for names in _stored_as(name, config.depth_schedule)]
        flat = title == "MLX" and name.endswith(".alpha")
        shape = (rest[-1],) if flat else (rows // len(groups), *rest)
        parts: Shapes = {first: shape for first, *_ in groups}
        recipes[name] = Recipe(parts, {copy: first for first, *more in groups for copy in more})
    return Layout(title, shapes, recipes)


def _stored_as(name: str, schedule: tuple[int, ...]) -> Iterator[list[str]]:
    """For each block of a canonical tensor's rows, the Candle names of all its copies."""

    def slices(leaf: str, weight_set: int | None = None) -> list[str]:
        steps = (step for step, used in enumerate(schedule) if weight_set in (None, used))
        return [f"depformer.{step}.{leaf}" for step in steps]

    match name.split("."):
        case ["depformer_text_emb", *leaf]:
            yield [".".join(["depformer.0.emb", *leaf])]
        case ["depformer_emb", codebook, *leaf]:
            yield [".".join([f"depformer.{int(codebook) + 1}.emb", *leaf])]
        case ["linears", step, _]:
            yield [f"depformer.{step}.linear_out.weight"]
        case ["depformer_in", weight_set, _]:
            yield slices("linear_in.weight", int(weight_set))
        case ["depformer", _, layer, "gating", weight_set, matrix, _]:
            yield slices(f"transformer.layers.{layer}.gating.{matrix}.weight", int(weight_set))
        case ["depformer", _, _, "self_attn", *_]:
            leaf_name = name.replace("depformer", "transformer")
            yield from (slices(leaf_name, n) for n in range(max(schedule) + 1))
        case ["depformer", *_]:
            yield slices(name.replace("depformer", "transformer"))
        case _:
            yield [name]
