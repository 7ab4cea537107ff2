"""Causal convolutions as matrix products. Signals are channels-last: [rows, time, channels]."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from antiphon_runtime.checkpoint.mimi.layout import ConvSpec
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.memory import lazy_zeros
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.kernels.windows import Window, convolve, join_signal, windows_of
from antiphon_runtime.scheduling.rows import Rows


class WindowedLayer:
    """A layer whose first windows reach back into its previous input."""

    window: Window
    inputs: int  # channels


class ConvState:
    """The convolutions' streaming state: for every slot, the end of each layer's last input."""

    def __init__(self, layers: Iterable[WindowedLayer], slots: int, device: torch.device) -> None:
        self.tails = {
            layer: lazy_zeros((slots, layer.window.past, layer.inputs), torch.float32, device)
            for layer in layers
        }

    def reset(self, slot: int) -> None:
        for tails in self.tails.values():
            tails[slot] = 0

    def repeat_first(self, layer: WindowedLayer, rows: Rows, x: Tensor, starting: Tensor) -> None:
        """Pads the rows that start a stream with copies of their first input, instead of zeros."""
        tails = self.tails[layer]
        tails[rows.slots] = torch.where(starting[:, None, None], x[:, :1], tails[rows.slots])


class Convolution(WindowedLayer):
    """Multiplies each window of the input, flattened, by one matrix.

    A transposed convolution whose kernel is twice its stride is the same thing: each window of two
    inputs gives `stride` outputs. That form needs no overlap-add, and so adds its bias once.
    """

    def __init__(self, linear: Linear, inputs: int, outputs: int, window: Window) -> None:
        self.window = window
        self.inputs = inputs
        self._linear = linear
        self._outputs = outputs

    @classmethod
    def load(cls, spec: ConvSpec, weights: Weights, after_elu: bool) -> Self:
        kernel, bias = weights[f"{spec.name}.weight"], weights[f"{spec.name}.bias"]
        if spec.transposed:
            # [in, out, 2, stride], flipped as the kernel's second half meets the earlier input.
            halves = kernel.unflatten(2, (2, spec.stride)).flip(2)
            matrix = halves.permute(3, 1, 2, 0).reshape(-1, 2 * spec.inputs)
            bias, window = bias.repeat(spec.stride), Window(2, elu=after_elu)
        else:
            matrix = window_matrix(kernel)
            window = Window(spec.kernel, spec.stride, spec.dilation, after_elu)
        return cls(weights.pack(matrix, bias), spec.inputs, spec.outputs, window)

    def __call__(
        self, state: ConvState, rows: Rows, x: Tensor, residual: Tensor | None = None
    ) -> Tensor:
        y = convolve(self._linear, self.window, state.tails[self], rows, x, residual)
        return y.view(len(x), -1, self._outputs)


def window_matrix(kernel: Tensor) -> Tensor:
    """A kernel [out, in, width] as the matrix [out, width * in] for channels-last windows."""
    return kernel.transpose(1, 2).flatten(1)


class DepthwiseUpsampling(WindowedLayer):
    """A transposed convolution of each channel by itself, with a kernel of twice its stride."""

    def __init__(self, kernel: Tensor) -> None:
        self.window = Window(2)
        self.inputs = len(kernel)
        self._for_current, self._for_previous = kernel[:, 0].T.contiguous().chunk(2)

    def __call__(self, state: ConvState, rows: Rows, x: Tensor) -> Tensor:
        signal = join_signal(self.window, state.tails[self], rows, x)
        previous, current = windows_of(self.window, signal).chunk(2, dim=2)
        y = torch.addcmul(current * self._for_current, previous, self._for_previous)
        return y.flatten(1, 2)
