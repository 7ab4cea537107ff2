"""The convolutional stacks between audio and the transformers' rate."""

from torch import Tensor

from antiphon_codec.network.convolution import Convolution, ConvState
from antiphon_runtime.checkpoint.mimi.layout import ResidualSpec, StageSpec
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.scheduling.rows import Rows


class ResidualBlock:
    def __init__(self, spec: ResidualSpec, weights: Weights) -> None:
        self.narrow = Convolution.load(spec.narrow, weights, after_elu=True)
        self.widen = Convolution.load(spec.widen, weights, after_elu=True)

    def __call__(self, state: ConvState, rows: Rows, x: Tensor) -> Tensor:
        return self.widen(state, rows, self.narrow(state, rows, x), residual=x)


class Seanet:
    """Convolutions and residual blocks, with an ELU before every convolution but the first."""

    def __init__(self, specs: list[StageSpec], weights: Weights) -> None:
        self._stages: list[Convolution | ResidualBlock] = []
        self.convolutions: list[Convolution] = []
        for spec in specs:
            if isinstance(spec, ResidualSpec):
                self._stages.append(block := ResidualBlock(spec, weights))
                self.convolutions += [block.narrow, block.widen]
            else:
                self.convolutions.append(Convolution.load(spec, weights, bool(self._stages)))
                self._stages.append(self.convolutions[-1])

    def __call__(self, state: ConvState, rows: Rows, x: Tensor) -> Tensor:
        for stage in self._stages:
            x = stage(state, rows, x)
        return x
