"""Turns a call's reply into bytes at the rate and in the encoding that its listener takes."""

import numbers

from antiphon.audio.encoding import encode_samples
from antiphon.audio.resampling import Filter, LiveResampler
from antiphon.audio.samples import Encoding, default_rate
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE, Samples
from antiphon.options import check_choice

_LOWEST_RATE, _HIGHEST_RATE = 4000, 192_000  # Hz
_RATE_STEP = 25  # Hz; a multiple has a whole number of samples in a frame
_FILTER = Filter(32, 0.92, 8)  # flat to 3.4 kHz at 8, and 80 dB down


class OutputFormat:
    """Converts one call's frames in turn. Each gives exactly 80 ms, as a telephone line wants.

    Resampling delays the sound by 32 samples of the lower rate, which is 4 ms at 8 kHz.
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
        self._resampler = None
        if rate != SAMPLE_RATE:
            self._resampler = LiveResampler(SAMPLE_RATE, int(rate), _FILTER, delays=True)

    def convert(self, frame: Samples) -> bytes:
        if not len(frame):  # as for every frame of speech-to-text
            return b""
        if self._resampler:
            frame = self._resampler.resample_chunk(frame)
        return encode_samples(frame, self._encoding)
