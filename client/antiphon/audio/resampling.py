"""A resampler for live audio. A general one works in blocks, and holds back up to 73 ms."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from antiphon.frames import Samples

_MOST_PHASES = 1000  # samples in the two rates' common period, each of which needs its own taps


class Filter(NamedTuple):
    """A sinc under a Kaiser window."""

    half_width: int  # samples of the lower rate
    cutoff: float  # a share of that rate's band
    beta: float


# Speech comes out within 95 dB of soxr's, which stored audio goes through. At telephone rates that
# filter would hold back 12 ms, and a shorter one is within 80 dB.
_LIKE_SOXR, _FOR_TELEPHONES = Filter(95, 0.9568, 12.2), Filter(76, 0.9569, 8.2)


class LiveResampler:
    """Holds back half of its filter's width, which by default is under 10 ms.

    With `delays`, it gives every sample at once, and delays the sound by as much.
    """

    def __init__(
        self, rate: int, new_rate: int, filter: Filter | None = None, delays: bool = False
    ) -> None:
        usual = _LIKE_SOXR if min(rate, new_rate) >= 10_000 else _FOR_TELEPHONES
        self._filter = _polyphase_filter(rate, new_rate, *(filter or usual))
        self._hop = rate // math.gcd(rate, new_rate)
        self._reach = len(self._filter) - self._hop  # both sides together, in samples of input
        self._signal = np.zeros(self._reach if delays else self._reach // 2, np.float32)
        self._given = 0  # outputs of the period that the signal starts with

    @staticmethod
    def suits(rate: float, new_rate: int) -> bool:
        period = max(rate, new_rate) / math.gcd(int(rate), new_rate)
        return rate == int(rate) and period <= _MOST_PHASES

    def resample_chunk(self, samples: Samples, last: bool = False) -> Samples:
        """The output that these samples complete. With `last`, the rest of it too."""
        size, phases = self._filter.shape
        signal = np.concatenate([self._signal, samples])
        known = len(signal) - (self._reach // 2 if last else self._reach)
        count = max(0, -(-known * phases // self._hop))
        padded = np.concatenate([signal, np.zeros(size, np.float32)])
        windows = sliding_window_view(padded, size)[:: self._hop][: -(-count // phases)]
        output: Samples = np.einsum("wi,io->wo", windows, self._filter).ravel()[self._given : count]
        periods, self._given = divmod(count, phases)
        self._signal = signal[periods * self._hop :]
        return output


@functools.lru_cache(maxsize=16)
def _polyphase_filter(
    rate: int, new_rate: int, half_width: int, cutoff: float, beta: float
) -> Samples:
    """A matrix from a window of input to the outputs of one common period."""
    common, band = math.gcd(rate, new_rate), min(1, new_rate / rate)
    inputs, outputs, half = rate // common, new_rate // common, math.ceil(half_width / band)
    centres = half + np.arange(outputs) * inputs / outputs
    distances = np.arange(2 * half + inputs)[:, None] - centres
    window = np.i0(beta * np.sqrt(np.clip(1 - (distances / half) ** 2, 0, None)))
    taps = np.sinc(distances * band * cutoff) * window * (np.abs(distances) <= half)
    # Column by column, so that each output is one dot product over adjacent numbers.
    return np.asfortranarray(taps / taps.sum(axis=0), np.float32)
