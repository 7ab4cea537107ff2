"""Causal convolutions as matrix products. Signals are channels-last: [rows, time, channels]."""

from collections.abc import Iterable
from typing import Protocol, Self

import torch
from torch import Tensor

from antiphon_codec.layout import ConvSpec
from antiphon_runtime.checkpoint.tensors import Weights
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.memory import lazy_zeros


class LooksBack(Protocol):
    """A layer that needs the end of its previous input."""

    @property
    def past_shape(self) -> tuple[int, int]:
        """Time steps and channels."""


class Past:
    """For every slot, the inputs that each layer still needs from earlier steps."""

    def __init__(self, layers: Iterable[LooksBack], slots: int, device: torch.device) -> None:
        self.tails = {
            layer: lazy_zeros((slots, *layer.past_shape), torch.float32, device)
            for layer in layers
            if layer.past_shape[0]
        }

    def reset(self, slot: int) -> None:
        for tail in self.tails.values():
            tail[slot] = 0

    def extend(self, layer: LooksBack, slots: Tensor, x: Tensor) -> Tensor:
        """Puts the layer's earlier inputs before x, and keeps the new end for the next step."""
        tail = self.tails.get(layer)
        if tail is None:
            return x
        extended = torch.cat([tail.index_select(0, slots), x], dim=1)
        tail.index_copy_(0, slots, extended[:, -tail.shape[1] :])
        return extended

    def repeat_first(self, layer: LooksBack, slots: Tensor, x: Tensor, starting: Tensor) -> None:
        """Gives the rows that are starting a stream their first input, not zeros, as a past."""
        tail = self.tails[layer]
        tail[slots] = torch.where(starting[:, None, None], x[:, :1], tail[slots])


class Convolution:
    """Multiplies each window of the input, flattened, by one matrix.

    A transposed convolution whose kernel is twice its stride is the same thing: each window of two
    inputs gives `stride` outputs. That form needs no overlap-add, and so adds its bias once.
    """

    def __init__(
        self, linear: Linear, inputs: int, outputs: int, window: int, hop: int, dilation: int = 1
    ) -> None:
        self.past_shape = ((window - 1) * dilation + 1 - hop, inputs)
        self._linear = linear
        self._outputs = outputs
        self._window = window
        self._hop = hop
        self._dilation = dilation

    @classmethod
    def load(cls, spec: ConvSpec, weights: Weights) -> Self:
        kernel, bias = weights[f"{spec.name}.weight"], weights[f"{spec.name}.bias"]
        if not spec.transposed:
            linear = weights.pack(window_matrix(kernel), bias)
            return cls(linear, spec.inputs, spec.outputs, spec.kernel, spec.stride, spec.dilation)
        # [in, out, 2, stride], flipped because the kernel's second half meets the earlier input.
        halves = kernel.unflatten(2, (2, spec.stride)).flip(2)
        matrix = halves.permute(3, 1, 2, 0).reshape(spec.stride * spec.outputs, 2 * spec.inputs)
        linear = weights.pack(matrix, bias.repeat(spec.stride))
        return cls(linear, spec.inputs, spec.outputs, window=2, hop=1)

    def __call__(self, past: Past, slots: Tensor, x: Tensor) -> Tensor:
        rows, time, channels = x.shape
        x = past.extend(self, slots, x).contiguous()
        windows = x.as_strided(
            (rows, time // self._hop, self._window, channels),
            (x.shape[1] * channels, self._hop * channels, self._dilation * channels, 1),
        )
        y = self._linear(windows.contiguous().view(-1, self._window * channels))
        return y.view(rows, -1, self._outputs)


def window_matrix(kernel: Tensor) -> Tensor:
    """A kernel [out, in, width] as the matrix [out, width * in] for channels-last windows."""
    return kernel.transpose(1, 2).flatten(1)


class DepthwiseUpsampling:
    """A transposed convolution of each channel by itself, with a kernel of twice its stride."""

    def __init__(self, kernel: Tensor) -> None:
        self.past_shape = (1, len(kernel))
        self._for_current, self._for_previous = kernel[:, 0].T.contiguous().chunk(2)

    def __call__(self, past: Past, slots: Tensor, x: Tensor) -> Tensor:
        x = past.extend(self, slots, x)[:, :, None]
        y = torch.addcmul(x[:, 1:] * self._for_current, x[:, :-1], self._for_previous)
        return y.flatten(1, 2)
