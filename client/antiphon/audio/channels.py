"""Turns several channels into one: a chosen one, or a mix in which none cancels another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon.errors import InvalidInput
from antiphon.frames import Samples

_STRIDE = 13  # samples between those that are compared; a prime, so that no usual tone hides
_WINDOW = 0.2  # seconds over which they are compared
# The correlation of two signals is 1 if they are equal, and -1 if they cancel. A channel starts
# to be inverted where their mean has lost 6 dB, and is fully inverted where it has lost 9 dB.
_INVERSION_RAMP = (-0.75, -0.5)  # correlations: at 9 dB, and at 6


@dataclass(frozen=True, eq=False)
class Block:
    """Samples that are already checked."""

    samples: Samples  # [channels, samples]
    rate: float

    def split(self) -> list["Block"]:
        """The same samples in blocks short enough to resample without holding up the event loop."""
        size = int(10 * self.rate)
        starts = range(0, self.samples.shape[1], size)
        return [Block(self.samples[:, start : start + size], self.rate) for start in starts]


class ChannelPicker:
    """Takes one channel, counted from 1. It is silent in any later block that lacks it."""

    def __init__(self, channel: int, subject: str) -> None:
        self._channel = channel
        self._subject = subject
        self._has_started = False

    def to_mono(self, block: Block) -> Samples:
        channels, length = block.samples.shape
        if self._channel <= channels:
            self._has_started |= length > 0
            return np.ascontiguousarray(block.samples[self._channel - 1])
        if length and not self._has_started:
            raise InvalidInput(
                f"{self._subject} has no channel {self._channel}; it has only {channels}"
            )
        return np.zeros(length, np.float32)


class Mixer:
    """Averages the channels, but inverts one while it would cancel those before it.

    It looks only at the past, so it adds no delay, and the cuts between blocks change nothing.
    """

    def __init__(self) -> None:
        self._shape = (0, 0.0)  # channels and rate
        self._position = 0  # samples
        self._polarities: list[_Polarity] = []

    def to_mono(self, block: Block) -> Samples:
        channels, length = block.samples.shape
        mix: Samples = block.samples[0]
        if channels == 1 or not length:
            return mix
        if self._shape != (channels, block.rate):
            self._shape = channels, block.rate
            window = round(_WINDOW * block.rate / _STRIDE)
            self._polarities = [_Polarity(window) for _ in range(channels - 1)]
        first, self._position = -self._position % _STRIDE, self._position + length
        for channel, polarity in zip(block.samples[1:], self._polarities, strict=True):
            mix = mix + polarity.align(channel, mix, first)
        return mix / np.float32(channels)


class _Polarity:
    """Follows whether one channel cancels a mix."""

    def __init__(self, window: int) -> None:
        self._recent: NDArray[Any] = np.zeros((2, window))  # products, and powers
        self._gain = 1.0

    def align(self, channel: Samples, mix: Samples, first: int) -> Samples:
        """The channel times a gain from 1 to -1, which moves smoothly so that it adds no clicks."""
        ours, theirs, window = channel[first::_STRIDE], mix[first::_STRIDE], self._recent.shape[1]
        terms = np.hstack([self._recent, [2 * ours * theirs, ours * ours + theirs * theirs]])
        sums = terms.cumsum(axis=1)
        products, powers = sums[:, window:] - sums[:, :-window]
        correlation = products / (powers + 1e-9)
        gains = np.append(self._gain, np.interp(correlation, _INVERSION_RAMP, [-1, 1]))
        self._recent, self._gain = terms[:, -window:], gains[-1]
        if gains.min() == 1:
            return channel
        each: Samples = gains.astype(np.float32).repeat(_STRIDE)[_STRIDE - first :]
        return channel * each[: len(channel)]
