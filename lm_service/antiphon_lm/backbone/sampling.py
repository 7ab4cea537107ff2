"""Drawing tokens, with each row's own temperature, top-k and randomness."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.trials import noise, triton_or_reference
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import Array
from antiphon_runtime.serving.served_model import Observer

# Makes a step's sampler from the arguments of `Sampler`.
SamplerKernel: TypeAlias = Callable[
    [Rows, Tensor, Tensor, int], Callable[[Tensor, Tensor, Tensor], Tensor]
]


@dataclass(frozen=True)
class Sampling:
    """A call's sampling options. A temperature of 0 is greedy, and a top-k of 0 means no limit."""

    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int


class Samplers:
    """A model's samplers: one for its text, and one for any audio."""

    observe: Observer | None = None  # set by `antiphon verify`

    def __init__(self, placement: Placement, *vocabularies: int) -> None:
        self._kernels = [(best_sampler(placement, size), size) for size in vocabularies]

    def for_step(
        self,
        rows: Rows,
        temperatures: Tensor,  # [rows, 2]: text, audio
        top_ks: Tensor,  # [rows, 2]: text, audio
        uniforms: Tensor,  # [rows, streams]
        forced: Tensor,  # [rows, streams]: tokens in place of the draws, or -1
    ) -> Callable[[Tensor, int], Tensor]:
        """A function that draws tokens [rows], given logits and their stream. Text is stream 0."""
        samplers = [
            kernel(rows, temperatures[:, index], top_ks[:, index], vocabulary)
            for index, (kernel, vocabulary) in enumerate(self._kernels)
        ]

        def draw(logits: Tensor, stream: int) -> Tensor:
            tokens = samplers[min(stream, 1)](logits, uniforms[:, stream], forced[:, stream])
            return self.observe(stream, logits, tokens) if self.observe else tokens

        return draw


def to_uniforms(bits: list[Array]) -> Array:
    """Random numbers in [0, 1), from as many of the bits as float32 holds."""
    uniforms: Array = (np.array(bits) >> 40).astype(np.float32) / (1 << 24)
    return uniforms


class Sampler:
    """Draws from one vocabulary for the rows of one step.

    The randomness is an input, one uniform number for each draw, so a row's token depends on
    nothing but that row. The number is looked up in the cumulative distribution in vocabulary
    order: an order by rank would break ties differently for different neighbours.
    """

    def __init__(self, rows: Rows, temperature: Tensor, top_k: Tensor, vocabulary: int) -> None:
        self._greedy = temperature == 0
        greedy_rows = None if rows.fixed else int(self._greedy.sum())
        self._all_greedy, self._none_greedy = greedy_rows == len(temperature), greedy_rows == 0
        self._temperature = temperature.clamp(min=1e-30)[:, None]
        top_k = torch.where(top_k == 0, vocabulary, top_k.clamp(max=vocabulary))
        self._last_rank = top_k[:, None] - 1
        self._ranks = rows.largest(top_k, bound=vocabulary)

    def __call__(self, logits: Tensor, uniform: Tensor, forced: Tensor | None = None) -> Tensor:
        """Maps logits [rows, vocabulary] and numbers [rows] in [0, 1) to tokens [rows].

        A forced token takes the place of its row's draw, unless it is -1.
        """
        drawn = self._draw(logits, uniform)
        return drawn if forced is None else torch.where(forced >= 0, forced, drawn)

    def _draw(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if self._all_greedy:
            return logits.argmax(1)
        ranked = logits.topk(self._ranks).values
        admitted = logits >= ranked.gather(1, self._last_rank)
        cumulative = ((logits - ranked[:, :1]) / self._temperature).exp_().mul_(admitted).cumsum(1)
        drawn = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)
        # Only NaN logits lead past the end, and a token out of range would fail the whole batch.
        drawn = drawn[:, 0].clamp_(max=logits.shape[1] - 1)
        return drawn if self._none_greedy else torch.where(self._greedy, logits.argmax(1), drawn)


@cache
def best_sampler(placement: Placement, vocabulary: int) -> SamplerKernel:
    def trial(kernel: SamplerKernel) -> Tensor:
        temperature, top_k, uniform, forced = (
            torch.tensor(values, device=placement.device)
            for values in (
                [0.0, 0.8, 2.0, 0.7, 1.0],
                [0, 25, 3, 0, 1],
                [0.5, 0.31, 0.93, 0.62, 0.5],
                [-1, -1, -1, -1, 1],
            )
        )
        logits = (4 * noise(placement, 5, vocabulary)).round()  # with ties
        rows = Rows(torch.arange(5, device=placement.device), fixed=True)
        return kernel(rows, temperature, top_k, vocabulary)(logits, uniform, forced)

    return triton_or_reference("sampling:TritonSampler", Sampler, placement, trial)
