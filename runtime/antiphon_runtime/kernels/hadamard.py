"""Mixes a vector's channels, so that an outlier does not set the scale that they are rounded by.

The Hadamard transform spreads each channel evenly over its block. It is its own inverse, and the
dot product of two mixed vectors is that of the originals.
"""

import math
from functools import cache

import torch
from torch import Tensor

_LARGEST_BLOCK = 64


def block_size(channels: int) -> int:
    """How many neighbouring channels are mixed: a power of two that divides them."""
    return math.gcd(channels, _LARGEST_BLOCK)


def mix_channels(x: Tensor) -> Tensor:
    """Mixes float32 vectors [..., channels]."""
    size = block_size(x.shape[-1])
    return (x.reshape(-1, size) @ _matrix(size, x.device)).view(x.shape)


@cache
def _matrix(size: int, device: torch.device) -> Tensor:
    signs = [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)]
    return (torch.tensor(signs) / math.sqrt(size)).to(device)
