"""Attention from a layer to a fixed sequence, whose keys and values were computed beforehand."""

import torch
from torch import Tensor

from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.activations import best_add_and_norm
from antiphon_runtime.kernels.block_attention import best_block_attention
from antiphon_runtime.kernels.hadamard import mix_channels
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, Ring, encode
from antiphon_runtime.layers.plain import load_layer_norm
from antiphon_runtime.layers.transformer import as_product


def cross_attention_shapes(layer: str, dim: int) -> Shapes:
    return {
        f"{layer}.cross_attention.in_proj_weight": (3 * dim, dim),
        f"{layer}.cross_attention.out_proj.weight": (dim, dim),
        f"{layer}.norm_cross.weight": (dim,),
        f"{layer}.norm_cross.bias": (dim,),
    }


class CrossAttention:
    """One layer's cross-attention.

    The sequence that a row attends to is a list of blocks, so that rows can share parts of it. The
    blocks are the slots of a `Ring`, which never wraps.
    """

    def __init__(self, weights: Weights, shape: AttentionShape, blocks: int) -> None:
        """`shape` is a block's, and `blocks` is how many of them a row has."""
        placement, fused = weights.placement, weights["cross_attention.in_proj_weight"]
        dim = fused.shape[1]
        if placement.cache_dtype == torch.int8:
            fused = _with_mixed_channels(fused, shape.head_dim)
        self._query, self._keys_and_values = map(weights.pack, fused.split([dim, 2 * dim]))
        self._out = weights.linear("cross_attention.out_proj.weight")
        self._norm = load_layer_norm(weights.under("norm_cross"))
        self._attend = best_block_attention(placement, shape, blocks)
        self._add_and_norm = best_add_and_norm(placement, dim, True)
        self.placement = placement

    def write(self, ring: Ring, block: int, sequence: Tensor) -> None:
        """Fills a block with the keys and values of a sequence [the ring's capacity, dim]."""
        _, _, heads, capacity, head_dim = ring.values.shape
        sequence = sequence.to(self.placement.device)
        vectors = self._keys_and_values(sequence).view(capacity, 2, heads, head_dim)
        for tensor, new in zip(ring.tensors, encode(vectors, ring.values.dtype), strict=True):
            tensor[:, block] = new.permute(1, 2, 0, 3)

    def __call__(
        self, ring: Ring, blocks: Tensor, lengths: Tensor, x: Tensor, change: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """With the first three arguments bound, it is a `Branch`."""
        if not self.placement.runs_triton:
            # An offloaded layer gets a GPU's.
            blocks, lengths = blocks.to(x.device), lengths.to(x.device)
            x, normed = self._add_and_norm(x, change, self._norm, Operand())
            return x, self._out(self._attend(ring, blocks, lengths, self._query(normed), Operand()))
        query, out = as_product(self._query), as_product(self._out)
        x, normed = self._add_and_norm(x, change, self._norm, query.operand)
        mixed = self._attend(ring, blocks, lengths, query.multiply(normed), out.operand)
        return x, out.multiply(mixed)


def _with_mixed_channels(fused: Tensor, head_dim: int) -> Tensor:
    """A projection that spreads each key's large channels out, so that it rounds better to 8 bits.

    Queries are mixed alike, so no score changes. Nothing rotates them, so the weights can do it.
    """
    queries_and_keys, values = fused.float().split(2 * fused.shape[1])
    mixed = mix_channels(queries_and_keys.unflatten(0, (-1, head_dim)).mT.contiguous())
    return torch.cat([mixed.mT.flatten(0, 1), values])
