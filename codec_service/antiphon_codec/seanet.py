"""The convolutional stacks between audio and the transformers' rate."""

from torch import Tensor
from torch.nn.functional import elu

from antiphon_codec.convolution import Convolution, Past
from antiphon_codec.layout import ResidualSpec, StageSpec
from antiphon_runtime.checkpoint.tensors import Weights


class Seanet:
    """Convolutions and residual blocks, with an ELU before every convolution but the first."""

    def __init__(self, specs: list[StageSpec], weights: Weights) -> None:
        self._stages = [
            [Convolution.load(spec.narrow, weights), Convolution.load(spec.widen, weights)]
            if isinstance(spec, ResidualSpec)
            else [Convolution.load(spec, weights)]
            for spec in specs
        ]
        self.convolutions = [convolution for stage in self._stages for convolution in stage]

    def __call__(self, past: Past, slots: Tensor, x: Tensor) -> Tensor:
        x = self.convolutions[0](past, slots, x)
        for stage in self._stages[1:]:
            y = x
            for convolution in stage:
                y = convolution(past, slots, elu(y))
            x = y.add_(x) if len(stage) > 1 else y
        return x
