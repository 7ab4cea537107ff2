"""Turns a call's reply into bytes at the rate and in the encoding that its listener takes."""

import functools
import math
import numbers

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from antiphon.audio.encoding import encode_samples
from antiphon.audio.samples import Encoding, default_rate
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE, Samples
from antiphon.options import check_choice

_LOWEST_RATE, _HIGHEST_RATE = 4000, 192_000  # Hz
_RATE_STEP = 25  # Hz; a multiple has a whole number of samples in a frame
_HALF_WIDTH = 32  # of the filter, in samples at the lower of the two rates
_CUTOFF, _KAISER_BETA = 0.92, 8  # of the lower rate's band: flat to 3.4 kHz at 8, and 80 dB down


class OutputFormat:
    """Converts one call's frames in turn. Each gives exactly 80 ms, as a telephone line wants.

    A general resampler holds back a varying amount. This one delays the sound by a fixed 32 samples
    of the lower rate, which is 4 ms at 8 kHz.
    """

    def __init__(self, rate: int | None = None, encoding: Encoding = "pcm16") -> None:
        check_choice("output_encoding", encoding, Encoding)
        rate = default_rate(encoding) if rate is None else rate
        is_in_range = isinstance(rate, numbers.Real) and _LOWEST_RATE <= rate <= _HIGHEST_RATE
        if not is_in_range or rate % _RATE_STEP:
            raise InvalidInput(
                f"output_rate must be a multiple of {_RATE_STEP} from {_LOWEST_RATE} to "
                f"{_HIGHEST_RATE} Hz, such as 8000, 16000 or 44100, not {rate!r}"
            )
        self._encoding: Encoding = encoding
        self._filter = None if rate == SAMPLE_RATE else _polyphase_filter(int(rate))
        self._hop = SAMPLE_RATE // math.gcd(int(rate), SAMPLE_RATE)
        overlap = 0 if self._filter is None else len(self._filter) - self._hop
        self._past = np.zeros(overlap, np.float32)

    def convert(self, frame: Samples) -> bytes:
        if not len(frame):
            return b""
        if self._filter is not None:
            signal = np.concatenate([self._past, frame])
            self._past = signal[len(frame) :]
            windows = sliding_window_view(signal, len(self._filter))[:: self._hop]
            frame = np.einsum("wi,io->wo", windows, self._filter).ravel()
        return encode_samples(frame, self._encoding)


@functools.lru_cache(maxsize=8)
def _polyphase_filter(rate: int) -> Samples:
    """A windowed sinc, as a matrix from a window of input to the outputs of one common period."""
    common, band = math.gcd(rate, SAMPLE_RATE), min(1, rate / SAMPLE_RATE)
    inputs, outputs, half = SAMPLE_RATE // common, rate // common, math.ceil(_HALF_WIDTH / band)
    centres = half + np.arange(outputs) * inputs / outputs
    distances = np.arange(2 * half + inputs)[:, None] - centres
    window = np.i0(_KAISER_BETA * np.sqrt(np.clip(1 - (distances / half) ** 2, 0, None)))
    taps = np.sinc(distances * band * _CUTOFF) * window * (np.abs(distances) <= half)
    matrix: Samples = (taps / taps.sum(axis=0)).astype(np.float32)
    return matrix
