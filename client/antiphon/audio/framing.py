"""Resamples a stream to 24 kHz and cuts it into frames."""

import numbers
from typing import Any

import numpy as np

from antiphon.audio.resampling import LiveResampler
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, NO_AUDIO, SAMPLE_RATE, Samples

_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000  # Hz


def check_sample_rate(rate: float) -> None:
    if not isinstance(rate, numbers.Real) or not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise InvalidInput(
            f"the sample rate must be from {_LOWEST_RATE} to {_HIGHEST_RATE} Hz, not {rate!r}"
        )


class Framer:
    """Turns blocks of samples into frames. The frames do not depend on how the blocks were cut."""

    def __init__(self, is_live: bool = False) -> None:
        self._is_live = is_live
        self.seconds = 0.0  # of input so far
        self._rate: float = SAMPLE_RATE
        self._resampler: Any = None
        self._partial: Samples = NO_AUDIO

    def push(self, samples: Samples, rate: float) -> Samples:
        """The frames [n, 1920] that these samples complete. They may be views of the samples."""
        if rate != self._rate:  # as between files that were joined end to end
            check_sample_rate(rate)
            self._drain()
            self._rate = rate
        self.seconds += len(samples) / rate
        if rate != SAMPLE_RATE:
            self._resampler = self._resampler or self._new_resampler()
            samples = self._resampler.resample_chunk(samples)
        pending = np.concatenate([self._partial, samples]) if len(self._partial) else samples
        whole = len(pending) - len(pending) % FRAME_SAMPLES
        self._partial = pending[whole:]
        return pending[:whole].reshape(-1, FRAME_SAMPLES)

    def flush(self) -> Samples:
        """Everything that is held back, with the last frame padded with zeros."""
        self._drain()
        pending, self._partial = self._partial, NO_AUDIO
        return np.pad(pending, (0, -len(pending) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)

    def _new_resampler(self) -> Any:
        if self._is_live and LiveResampler.suits(self._rate, SAMPLE_RATE):
            return LiveResampler(int(self._rate), SAMPLE_RATE)
        import soxr

        return soxr.ResampleStream(self._rate, SAMPLE_RATE, 1)

    def _drain(self) -> None:
        if self._resampler is not None:
            rest = self._resampler.resample_chunk(NO_AUDIO, last=True)
            self._partial = np.concatenate([self._partial, rest])
            self._resampler = None
