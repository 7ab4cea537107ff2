"""Drawing tokens, with each row's own temperature, top-k and randomness."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon_runtime.rows import Rows


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 is greedy, and a top-k of 0 admits every token."""

    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int


class Sampler:
    """Draws from one vocabulary for the rows of one step.

    The randomness is an input, one uniform number for each draw, so a row's token depends on
    nothing but that row. The number is looked up in the cumulative distribution in vocabulary
    order: an order by rank would break ties differently for different neighbours.
    """

    def __init__(self, rows: Rows, temperature: Tensor, top_k: Tensor, vocabulary: int) -> None:
        self._greedy = temperature == 0
        self._all_greedy = not rows.fixed and bool(self._greedy.all())
        self._temperature = temperature.clamp(min=1e-30)[:, None]
        top_k = torch.where(top_k == 0, vocabulary, top_k.clamp(max=vocabulary))
        self._last_rank = top_k[:, None] - 1
        self._ranks = rows.largest(top_k, bound=vocabulary)

    def __call__(self, logits: Tensor, uniform: Tensor) -> Tensor:
        """Maps logits [rows, vocabulary] and numbers [rows] in [0, 1) to tokens [rows]."""
        likeliest = logits.argmax(1)
        if self._all_greedy:
            return likeliest
        ranked = logits.topk(self._ranks).values
        admitted = logits >= ranked.gather(1, self._last_rank)
        cumulative = ((logits - ranked[:, :1]) / self._temperature).exp_().mul_(admitted).cumsum(1)
        drawn = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)
        # Only NaN logits lead past the end, and a token out of range would fail the whole batch.
        return torch.where(self._greedy, likeliest, drawn[:, 0].clamp_(max=logits.shape[1] - 1))
