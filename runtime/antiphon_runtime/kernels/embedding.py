"""The sum of several streams' embeddings, from one table that holds them all."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.trials import noise, triton_or_reference

Embed: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def embed(table: Tensor, starts: Tensor, tokens: Tensor) -> Tensor:
    """Maps tokens [..., streams] to float32 [..., dim].

    `starts` [streams] has the row of each stream's token 0. A token of -1 takes row 0.
    """
    return F.embedding((tokens + starts) * (tokens >= 0), table).float().sum(-2)


@cache
def best_embed(placement: Placement, streams: int, dim: int) -> Embed:
    def trial(kernel: Embed) -> Tensor:
        table = noise(placement, 1 + 3 * streams, dim, dtype=placement.table_dtype)
        numbers = torch.arange(3 * streams, device=placement.device)
        return kernel(table, 1 + numbers[::3], numbers.view(3, streams) % 4 - 1)

    return triton_or_reference("embedding:embed", embed, placement, trial)
