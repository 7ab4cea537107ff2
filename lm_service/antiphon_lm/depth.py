"""The depth transformer, which draws one frame's audio codes one after another."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.config import LmConfig, StackConfig
from antiphon_lm.layers import load_layer_sets
from antiphon_lm.layout import depth_embedding_names
from antiphon_runtime.checkpoint.tensors import Weights


class DepthTransformer:
    """Each codebook's step has its own weights. Nothing is kept from one frame to the next."""

    def __init__(self, config: LmConfig, stack: StackConfig, weights: Weights) -> None:
        steps = range(config.spoken_codebooks)
        gatings = [f"gating.{step}" for step in steps]
        layer_sets = [
            load_layer_sets(weights.under(f"depformer.layers.{index}"), gatings, config.norm_eps)
            for index in range(stack.layers)
        ]
        self._stack = stack
        self._layers_by_step = list(zip(*layer_sets, strict=True))
        # Every step projects the same vector, so one product serves them all.
        self._project = weights.pack(
            torch.cat([weights[f"depformer_in.{s}.weight"] for s in steps])
        )
        device = weights.placement.device
        self._tables = [weights[name].to(device) for name in depth_embedding_names(config)]
        self._heads = [weights.linear(f"linears.{step}.weight") for step in steps]

    def __call__(
        self, context: Tensor, text_token: Tensor, draw: Callable[[Tensor, int], Tensor]
    ) -> list[Tensor]:
        """Each codebook's codes [rows], given the temporal output [rows, dim].

        `draw(logits, codebook)` picks the codes.
        """
        stack, steps = self._stack, len(self._heads)
        inputs = self._project(context).chunk(steps, dim=1)
        caches = context.new_empty(
            stack.layers, 2, len(context), stack.heads, steps, stack.dim // stack.heads
        ).unbind()
        tokens = [text_token]
        for step, layers in enumerate(self._layers_by_step):
            x = inputs[step] + F.embedding(tokens[-1], self._tables[step])
            for layer, cache in zip(layers, caches, strict=True):
                x = layer(x, partial(_attend, cache, step))
            tokens.append(draw(self._heads[step](x), step))
        return tokens[1:]


def _attend(cache: Tensor, step: int, qkv: Tensor) -> Tensor:
    """Attention without positions, over a cache [2, rows, heads, steps, head_dim]."""
    _, rows, heads, _, head_dim = cache.shape
    qkv = qkv.view(rows, 3, heads, 1, head_dim).transpose(0, 1)
    cache[:, :, :, step : step + 1] = qkv[1:]
    keys, values = cache[:, :, :, : step + 1].unbind()
    return F.scaled_dot_product_attention(qkv[0], keys, values).reshape(rows, -1)
