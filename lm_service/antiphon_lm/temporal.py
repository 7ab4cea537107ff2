"""The temporal transformer, which takes one step for each frame."""

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.config import LmConfig
from antiphon_lm.layers import load_layer_sets
from antiphon_lm.layout import embedding_names
from antiphon_runtime.checkpoint.tensors import Weights
from antiphon_runtime.kernels.attention import AttentionCache, AttentionShape
from antiphon_runtime.rows import Rows
from antiphon_runtime.transformer import rms_norm, run_layers


class TemporalTransformer:
    def __init__(self, config: LmConfig, weights: Weights) -> None:
        device = weights.placement.device
        tables = [weights[name] for name in embedding_names(config)]
        sizes = torch.tensor([len(table) for table in tables])
        # One table for all the streams, so that one lookup serves them.
        self._table = torch.cat(tables).to(device)
        self._table_starts = (sizes.cumsum(0) - sizes).to(device)
        del tables
        self._layers = [
            load_layer_sets(weights.under(f"transformer.layers.{i}"), ["gating"], config.norm_eps)[
                0
            ]
            for i in range(config.temporal.layers)
        ]
        self._norm = rms_norm(weights.exact("out_norm.alpha"), config.norm_eps)

    def __call__(self, cache: AttentionCache, rows: Rows, tokens: Tensor) -> Tensor:
        """Maps tokens [rows, steps, streams] to the normalised output [rows, steps, dim]."""
        x = F.embedding(tokens + self._table_starts, self._table).float().sum(2)
        return self._norm(run_layers(self._layers, cache, rows, x))


def attention_shape(config: LmConfig) -> AttentionShape:
    stack = config.temporal
    return AttentionShape(
        stack.layers, stack.heads, stack.dim // stack.heads, config.context, config.max_period
    )
