"""The transformer that Mimi and the LMs share. Activations are float32 [rows * steps, dim]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.rows import Rows

Function: TypeAlias = Callable[[Tensor], Tensor]
AnyLayer: TypeAlias = Callable[[Tensor, Function], Tensor]  # called with x and the attention


def rms_norm(scale: Tensor, eps: float) -> Function:
    return partial(F.rms_norm, normalized_shape=[scale.numel()], weight=scale.flatten(), eps=eps)


def layer_norm(scale: Tensor, bias: Tensor, eps: float) -> Function:
    return partial(F.layer_norm, normalized_shape=[scale.numel()], weight=scale, bias=bias, eps=eps)


def gated_silu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return F.silu(gate).mul_(value)


@dataclass(frozen=True)
class Layer:
    """A pre-norm layer. Whoever calls it owns the cache, and passes the attention in."""

    attention_norm: Function
    attention_in: Linear  # to queries, keys and values
    attention_out: Linear
    feedforward_norm: Function
    feedforward_in: Linear
    activation: Function
    feedforward_out: Linear

    def __call__(self, x: Tensor, attend: Function) -> Tensor:
        x = self.attention_out(attend(self.attention_in(self.attention_norm(x)))).add_(x)
        hidden = self.activation(self.feedforward_in(self.feedforward_norm(x)))
        return self.feedforward_out(hidden).add_(x)


def run_layers(layers: Sequence[AnyLayer], cache: AttentionCache, rows: Rows, x: Tensor) -> Tensor:
    """Takes x [rows, steps, dim] through layers with rotary, sliding-window attention."""
    attention = cache.advance(rows, steps=x.shape[1])
    flat = x.flatten(0, 1)
    for layer, ring in zip(layers, cache.rings, strict=True):
        flat = layer(flat, partial(attention, ring))
    return flat.view(x.shape)
