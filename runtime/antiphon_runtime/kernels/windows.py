"""The input windows of a causal convolution, laid out as the rows of a matrix product."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels import native
from antiphon_runtime.rows import Rows


@dataclass(frozen=True)
class Window:
    """In time steps of the input."""

    size: int
    hop: int = 1
    dilation: int = 1
    elu: bool = False  # whether the input passes through an ELU first

    @property
    def past(self) -> int:
        """How much of the previous input the first window covers."""
        return (self.size - 1) * self.dilation + 1 - self.hop


def take_windows(window: Window, tails: Tensor, rows: Rows, x: Tensor) -> Tensor:
    """Maps x [rows, time, channels] to [rows, time / hop, size * channels].

    `tails` [slots, past, channels] holds the end of each slot's previous input, and is updated.
    """
    if rows.fixed or window.dilation > 1 or not native.available():
        return plain_windows(window, tails, rows.slots, x)
    count, channels = x.shape[1] // window.hop, x.shape[2]
    out = x.new_empty(len(x), count, window.size * channels)
    sizes = (len(x), count, window.past * channels, window.hop * channels)
    native.call("windows", out, x.contiguous(), tails, rows.slots, *sizes, window.elu)
    return out


def plain_windows(window: Window, tails: Tensor, slots: Tensor, x: Tensor) -> Tensor:
    if window.elu:
        x = F.elu(x)
    if window.past:
        x = torch.cat([tails.index_select(0, slots), x], dim=1)
        tails.index_copy_(0, slots, x[:, -window.past :])
    span = window.past + window.hop
    taps = x.unfold(1, span, window.hop).mT[:, :, :: window.dilation]
    return taps.flatten(2).contiguous()
