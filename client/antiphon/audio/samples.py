"""Turns the blocks of audio that callers pass into checked float32 samples."""

import functools
import math
from typing import Any, Literal, TypeAlias

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import MAX_AMPLITUDE, SAMPLE_RATE, Samples, peak_of
from antiphon.options import check_choice

Encoding: TypeAlias = Literal["pcm16", "mulaw", "alaw"]
Bytes: TypeAlias = bytes | bytearray | memoryview

TELEPHONE_RATE = 8000  # Hz
_MAX_CHANNELS = 8  # of an array, whose other side is then taken to be time
_INT16_SCALE = np.float32(1 / 32768)


def default_rate(encoding: Encoding) -> int:
    """The sample rate of bare samples for which none is given."""
    return SAMPLE_RATE if encoding == "pcm16" else TELEPHONE_RATE


def to_channels(block: Any) -> Samples:
    """A copy of a float or int16 array, as [channels, samples]."""
    try:
        array = np.asarray(block)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"the audio is not an array of samples: {error}") from error
    if array.dtype.kind == "f":
        check_range(array)
        samples = array.astype(np.float32)
    elif array.dtype.kind == "i" and array.dtype.itemsize == 2:
        samples = array * _INT16_SCALE
    else:
        found = type(block).__name__ if array.dtype.kind in "OSU" else f"{array.dtype} samples"
        raise InvalidInput(f"audio must be float or int16 samples, or bytes, not {found}")
    if samples.ndim < 2 or samples.size == 0:
        return samples.reshape(1, -1)
    if samples.ndim > 2 or min(samples.shape) > _MAX_CHANNELS:
        raise InvalidInput(f"audio must be [samples] or [samples, channels], not {array.shape}")
    return np.ascontiguousarray(samples.T if samples.shape[1] <= _MAX_CHANNELS else samples)


def check_range(samples: Any, subject: str = "the audio") -> None:
    if not math.isfinite(peak := peak_of(samples) if samples.size else 0):
        raise InvalidInput(f"{subject} has NaN or infinite samples")
    # Half of the wire's limit, since resampling can overshoot.
    if peak > MAX_AMPLITUDE / 2:
        raise InvalidInput(
            f"{subject} has float samples up to {peak:g}, but full scale is 1. If they are in the "
            "int16 range, divide them by 32768"
        )


class BlockReader:
    """Reads one stream's blocks. A sample may be split between two blocks of bytes."""

    def __init__(self, encoding: Encoding) -> None:
        check_choice("encoding", encoding, Encoding)
        self._encoding = encoding
        self._odd_byte = b""

    def read(self, block: Any) -> Samples:
        """The block's samples, as [channels, samples]. Bytes are mono."""
        if not isinstance(block, Bytes):
            return to_channels(block)
        if self._encoding != "pcm16":
            return g711_table(self._encoding)[np.frombuffer(bytes(block), dtype=np.uint8)][None]
        data = self._odd_byte + bytes(block)
        self._odd_byte = data[len(data) & ~1 :]
        samples: Samples = np.frombuffer(data, dtype="<i2", count=len(data) // 2) * _INT16_SCALE
        return samples[None]

    def finish(self) -> None:
        if self._odd_byte:
            raise InvalidInput("the audio has an odd number of bytes, so it is not 16-bit PCM")


@functools.cache
def g711_table(encoding: Encoding) -> Samples:
    """The sample that each byte of telephone audio stands for."""
    import av

    decoder: Any = av.CodecContext.create(f"pcm_{encoding}", "r")
    decoder.sample_rate, decoder.layout = 8000, "mono"
    (frame,) = decoder.decode(av.Packet(bytes(range(256))))
    return to_channels(frame.to_ndarray()).ravel()
