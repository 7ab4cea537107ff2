"""The temporal transformer, which takes one step for each frame."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch
from torch import Tensor

from antiphon_lm.backbone.config import CONDITIONERS, BackboneConfig, Condition
from antiphon_lm.backbone.layers import load_layer_sets
from antiphon_runtime.checkpoint.layouts import interleave_rotary_pairs
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.activations import Norm
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.embedding import best_embed
from antiphon_runtime.layers.transformer import AnyLayer, Branch, run_layers
from antiphon_runtime.scheduling.rows import Rows

State: TypeAlias = list[AttentionCache]  # for each stage


@dataclass(frozen=True)
class Offload:
    """How many of the last layers stay in host memory, with their caches, and run on the CPU."""

    layers: int
    placement: Placement


@dataclass(frozen=True)
class _Stage:
    """Consecutive layers on one device."""

    placement: Placement
    layers: list[AnyLayer]


class EmbeddingSum:
    """The sum of every stream's embedding, looked up in one table. A token of -1 adds nothing."""

    def __init__(
        self, tables: Iterable[Tensor], sizes: Sequence[int], dim: int, placement: Placement
    ) -> None:
        """`sizes` are the vocabularies, given so that the tables can be read one at a time."""
        rows = 1 + torch.tensor([0, *sizes])  # a row for token -1, and for each start token
        shape = (int(rows.sum()), dim)
        self._table = torch.zeros(shape, dtype=placement.table_dtype, device=placement.device)
        self._starts = rows.cumsum(0)[:-1].to(placement.device)
        self._embed = best_embed(placement, len(sizes), dim)
        _, *self.tables = self._table.split(rows.tolist())
        for part, table in zip(self.tables, tables, strict=True):
            part.copy_(table)

    def __call__(self, tokens: Tensor) -> Tensor:
        """Maps tokens [..., streams] to [..., dim]."""
        return self._embed(self._table, self._starts, tokens)


def load_condition(condition: Condition, weights: Weights) -> Tensor:
    """What each of a condition's values adds to the input: [values, dim]."""
    parts = weights.under(f"{CONDITIONERS}.{condition.name}")
    return parts.exact("embed.weight") @ parts.exact("output_proj.weight").T


class TemporalTransformer:
    def __init__(
        self,
        config: BackboneConfig,
        weights: Weights,
        offload: Offload | None,
        embed: Callable[..., Tensor],  # maps tokens [..., streams] to [..., dim]
    ) -> None:
        def arrange(qkv: Tensor) -> Tensor:
            rotated = (shape.heads + shape.kv_heads) * shape.head_dim
            if config.rotates_halves:
                return interleave_rotary_pairs(qkv, rotated, shape.head_dim)
            return qkv

        def load_stage(placement: Placement, indices: range) -> _Stage:
            stored = (weights.placed(placement).under(f"transformer.layers.{i}") for i in indices)
            sets = (load_layer_sets(one, ["gating"], config.norm_eps, arrange) for one in stored)
            return _Stage(placement, [layer for (layer,) in sets])

        self.embed = embed
        self._shape = shape = config.attention
        count = config.temporal.layers
        kept = count - (offload.layers if offload else 0)
        self._stages = [load_stage(weights.placement, range(kept))] if kept else []
        if offload:
            self._stages.append(load_stage(offload.placement, range(kept, count)))
        self.placements = [stage.placement for stage in self._stages for _ in stage.layers]
        self.norm = Norm(weights.exact("out_norm.alpha").flatten(), None, config.norm_eps)

    def new_state(self, slots: int) -> State:
        return [
            AttentionCache(replace(self._shape, layers=len(stage.layers)), slots, stage.placement)
            for stage in self._stages
        ]

    def __call__(self, state: State, rows: Rows, *inputs: Tensor) -> Tensor:
        """Maps tokens [rows, steps, streams], and any conditions, to [rows, steps, dim]."""
        return self.norm(self.advance(state, rows, self.embed(*inputs)).to(inputs[0].device))

    def advance(
        self, state: State, rows: Rows, x: Tensor, branches: Sequence[Branch] = ()
    ) -> Tensor:
        """Takes embeddings [rows, steps, dim] through the layers, each with any further branch."""
        for stage, cache in zip(self._stages, state, strict=True):
            device = stage.placement.device
            x = run_layers(stage.layers, cache, rows.to(device), x.to(device), branches)
            branches = branches[len(stage.layers) :]
        return x
