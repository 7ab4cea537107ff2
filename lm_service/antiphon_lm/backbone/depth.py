"""The depth transformer, which draws one frame's audio codes one after another."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layers import load_layer_sets
from antiphon_lm.backbone.layout import depth_embedding_names, low_rank_name
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.activations import Norm
from antiphon_runtime.kernels.depth_attention import best_attend
from antiphon_runtime.layers.transformer import Function, run_stack


class DepthTransformer:
    """The small transformer that runs once for each spoken codebook of a frame.

    Each of those steps has its own weight set. Nothing is kept from one frame to the next.
    """

    def __init__(
        self,
        config: BackboneConfig,
        weights: Weights,
        embed_text: Function | None = None,  # in place of the stored table
    ) -> None:
        stack, steps = config.depth, config.spoken_codebooks
        assert stack
        self._schedule = config.depth_schedule[:steps]
        sets = range(max(self._schedule) + 1)
        gatings = [f"gating.{index}" for index in sets]
        layer_sets = [
            load_layer_sets(weights.under(f"depformer.layers.{index}"), gatings, config.norm_eps)
            for index in range(stack.layers)
        ]
        self._stack = stack
        self._attend = best_attend(weights.placement, stack.heads, steps, stack.dim // stack.heads)
        self._layers_by_set = list(zip(*layer_sets, strict=True))
        # Every set projects the same vector, so one product serves them all.
        self._project = weights.pack(torch.cat([weights[f"depformer_in.{n}.weight"] for n in sets]))
        load = partial(_load_embedding, weights, factored=bool(config.depth_rank))
        text_table, *audio_tables = depth_embedding_names(steps)
        self._embeddings = [embed_text or load(text_table), *map(load, audio_tables)]
        self._heads = [_load_head(weights, step, config.has_depth_norms) for step in range(steps)]

    def __call__(
        self,
        context: Tensor,
        text_token: Tensor,
        draw: Callable[[Tensor, int], Tensor],
        codebooks: int | None = None,
    ) -> list[Tensor]:
        """Each codebook's codes [rows], given the temporal output [rows, dim].

        `draw(logits, stream)` picks the codes, from stream 1 on. `codebooks` limits how many.
        """
        stack, steps = self._stack, len(self._heads)
        inputs = self._project(context).split(stack.dim, dim=1)
        caches = context.new_empty(
            stack.layers, 2, len(context), stack.heads, steps, stack.dim // stack.heads
        ).unbind()
        tokens = [text_token]
        for step, weight_set in enumerate(self._schedule[:codebooks]):
            x = inputs[weight_set] + self._embeddings[step](tokens[-1])
            attentions = (partial(self._attend, cache, step) for cache in caches)
            x = run_stack(self._layers_by_set[weight_set], attentions, x)
            tokens.append(draw(self._heads[step](x), 1 + step))
        return tokens[1:]


def _load_head(weights: Weights, step: int, has_norm: bool) -> Function:
    linear = weights.head(f"linears.{step}.weight")
    if not has_norm:
        return linear
    scale, bias = (weights.exact(f"depformer_norms.{step}.{part}") for part in ("weight", "bias"))
    norm = Norm(scale, bias, eps=1e-5)
    return lambda x: linear(norm(x))


def _load_embedding(weights: Weights, name: str, factored: bool) -> Function:
    look_up = partial(F.embedding, weight=weights.table(name))
    if not factored:
        return look_up
    widen = weights.linear(low_rank_name(name))
    return lambda tokens: widen(look_up(tokens).float())
