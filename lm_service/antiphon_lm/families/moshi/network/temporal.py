"""The temporal transformer, which takes one step for each frame."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.checkpoint.layout import (
    conditioner_prefix,
    embedding_names,
    tensor_shapes,
)
from antiphon_lm.families.moshi.network.layers import load_layer_sets
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.activations import Norm
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.embedding import best_embed
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.layers.transformer import AnyLayer, Branch, Function, run_layers
from antiphon_runtime.scheduling.rows import Rows

State: TypeAlias = list[AttentionCache]  # for each stage

_STEPS_IN_A_FULL_RING = 16  # the most positions that a replay adds at once, after the ring fills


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
        """`sizes` are the tables' rows, so that the tables can be read one at a time."""
        rows = torch.tensor([1, *sizes])  # row 0 is for token -1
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


class Embeddings:
    """The temporal transformer's input: every stream's embedding, and any condition."""

    def __init__(self, config: LmConfig, weights: Weights) -> None:
        names, shapes = embedding_names(config), tensor_shapes(config)
        tables, sizes = (weights[name] for name in names), [shapes[name][0] for name in names]
        self._sum = EmbeddingSum(tables, sizes, config.temporal.dim, weights.placement)
        if config.kind.end_token is not None:  # drawn too early, it must read as padding
            text = self._sum.tables[0]
            text[config.kind.end_token] = text[config.special_tokens.padding]
        self._conditions = None  # [1 or 2, dim]: the usual one, and any negative one
        if conditioner := config.conditioner:
            parts = weights.under(conditioner_prefix(conditioner))
            table, projection = parts.exact("embed.weight"), parts.exact("output_proj.weight")
            rows = (row for row in (conditioner.row, conditioner.negative_row) if row is not None)
            self._conditions = torch.stack([projection @ table[row] for row in rows])

    def __call__(self, tokens: Tensor, negative: Tensor | int = 0) -> Tensor:
        """Maps tokens [..., streams] to [..., dim]. `negative` [...] is 1 for that condition."""
        x = self._sum(tokens)
        return x if self._conditions is None else x.add_(self._conditions[negative])


class TemporalTransformer:
    def __init__(
        self,
        config: LmConfig,
        weights: Weights,
        offload: Offload | None,
        embed: Function | None = None,  # in place of the stored tables
    ) -> None:
        def load_stage(placement: Placement, indices: range) -> _Stage:
            stored = (weights.placed(placement).under(f"transformer.layers.{i}") for i in indices)
            arrange = partial(_with_rotary_pairs_adjacent, config)
            sets = (load_layer_sets(one, ["gating"], config.norm_eps, arrange) for one in stored)
            return _Stage(placement, [layer for (layer,) in sets])

        self.embed: Callable[..., Tensor] = embed or Embeddings(config, weights)
        self._shape = attention_shape(config)
        count = config.temporal.layers
        kept = count - (offload.layers if offload else 0)
        self._stages = [load_stage(weights.placement, range(kept))] if kept else []
        if offload:
            self._stages.append(load_stage(offload.placement, range(kept, count)))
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


def attention_shape(config: LmConfig) -> AttentionShape:
    stack = config.temporal
    sizes = (stack.layers, stack.heads, stack.dim // stack.heads)
    window = (config.context, config.max_period, _STEPS_IN_A_FULL_RING)
    return AttentionShape(*sizes, *window, group=stack.group)


def _with_rotary_pairs_adjacent(config: LmConfig, qkv: Tensor) -> Tensor:
    """Reorders a projection's rows so that the channels which rotate together are neighbours.

    Queries and keys move alike, so no score changes, and the kernels need only one kind of pair.
    """
    if not config.rotates_halves:
        return qkv
    shape = attention_shape(config)
    rotated, values = qkv.tensor_split([(shape.heads + shape.kv_heads) * shape.head_dim])
    halves = rotated.unflatten(0, (-1, 2, shape.head_dim // 2))
    return torch.cat([halves.transpose(1, 2).flatten(0, 2), values])
