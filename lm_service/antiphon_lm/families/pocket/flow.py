"""The head that turns noise into a latent, guided by the transformer's output."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon.options import MAX_FLOW_STEPS
from antiphon_lm.families.pocket.config import TtsConfig
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.layers.plain import load_layer_norm
from antiphon_runtime.layers.transformer import Function

_NORM_EPS = 1e-6


@dataclass(frozen=True)
class _Block:
    norm: Function
    first: Linear
    second: Linear


class FlowHead:
    def __init__(self, config: TtsConfig, weights: Weights) -> None:
        def affine(*names: str) -> Linear:
            parts = ([weights[f"{name}.{part}"] for name in names] for part in ("weight", "bias"))
            return weights.pack(*map(torch.cat, parts))

        blocks = [f"res_blocks.{index}" for index in range(config.flow_blocks)]
        self._dim = config.flow_dim
        self._adds_to_noise = config.variant.is_pointwise
        self._input, self._output = affine("input_proj"), affine("final_layer.linear")
        self.condition = affine("cond_embed")
        # Every block's modulation comes from the same vector, so one product serves them all.
        self._modulations = affine(*(f"{b}.adaLN_modulation.1" for b in [*blocks, "final_layer"]))
        self._blocks = [
            _Block(
                load_layer_norm(weights.under(f"{block}.in_ln"), _NORM_EPS),
                affine(f"{block}.mlp.0"),
                affine(f"{block}.mlp.2"),
            )
            for block in blocks
        ]
        self._times = _time_table(weights) if config.flow_times else None

    def __call__(self, condition: Tensor, x: Tensor, schedule: Tensor) -> Tensor:
        """One pass over x, which starts as noise. `schedule` [rows, 2]: which pass, of how many."""
        if self._times is None:
            latent = self._run(condition, x)
            return latent.add_(x) if self._adds_to_noise else latent
        step, steps = schedule.unbind(1)
        velocity = self._run(condition + self._times[steps - 1, step], x)
        return torch.addcmul(x, velocity, (1 / steps)[:, None])

    def _run(self, condition: Tensor, x: Tensor) -> Tensor:
        modulations = iter(self._modulations(F.silu(condition)).split(self._dim, dim=1))

        def modulated(normed: Tensor) -> Tensor:
            shift, scale = next(modulations), next(modulations)
            return torch.addcmul(shift + normed, normed, scale)

        x = self._input(x)
        for block in self._blocks:
            change = block.second(F.silu(block.first(modulated(block.norm(x)))))
            x = x.addcmul_(change, next(modulations))
        return self._output(modulated(F.layer_norm(x, [self._dim], eps=_NORM_EPS)))


def _time_table(weights: Weights) -> Tensor:
    """[step count - 1, step, dim]: the mean embedding of that step's start and end times."""
    numbers = torch.arange(MAX_FLOW_STEPS, device=weights.placement.device)

    def embed(index: int) -> Tensor:
        exact = weights.under(f"time_embed.{index}").exact
        angles = ((numbers + index) / (numbers[:, None] + 1))[:, :, None] * exact("freqs")
        x = torch.cat([angles.cos(), angles.sin()], dim=2)
        x = F.silu(F.linear(x, exact("mlp.0.weight"), exact("mlp.0.bias")))
        x = F.linear(x, exact("mlp.2.weight"), exact("mlp.2.bias"))
        # Not an RMS norm: the variance is centred and unbiased, though the values are not centred.
        return x * exact("mlp.3.alpha") * (x.var(2, keepdim=True) + 1e-5).rsqrt()

    return (embed(0) + embed(1)) / 2
