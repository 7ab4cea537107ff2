"""Turns samples into bytes: 16-bit PCM, and the WAV header for it."""

import functools
import struct

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.samples import Encoding, g711_table
from antiphon.frames import SAMPLE_RATE, Samples

_UNKNOWN_LENGTH = 0xFFFFFFFF


def wav_header(data_bytes: int = _UNKNOWN_LENGTH, channels: int = 1) -> bytes:
    return struct.pack(
        "<4sI4s4sIHHIIHH4sI",
        *(b"RIFF", min(data_bytes + 36, _UNKNOWN_LENGTH), b"WAVE"),
        *(b"fmt ", 16, 1, channels, SAMPLE_RATE),  # PCM
        *(2 * channels * SAMPLE_RATE, 2 * channels, 16),  # of 16 bits
        *(b"data", data_bytes),
    )


def to_pcm16(samples: Samples) -> bytes:
    return bytes(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())


def encode_samples(samples: Samples, encoding: Encoding) -> bytes:
    if encoding == "pcm16":
        return to_pcm16(samples)
    return bytes(_g711_bytes(encoding)[np.frombuffer(to_pcm16(samples), "<u2")])


@functools.cache
def _g711_bytes(encoding: Encoding) -> NDArray[np.uint8]:
    """For each 16-bit sample, by its unsigned bits, the byte of telephone audio that is nearest."""
    levels = g711_table(encoding)
    order = np.argsort(levels, kind="stable")  # of mu-law's two zeros, the usual one comes last
    borders = (levels[order][1:] + levels[order][:-1]) / 2
    samples = np.arange(1 << 16, dtype=np.uint16).view(np.int16) / 32768
    return order[np.searchsorted(borders, samples, side="right")].astype(np.uint8)
