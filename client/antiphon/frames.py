"""The frame, the unit that every stream counts in."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 24_000  # Hz
FRAME_SAMPLES = 1920
FRAME_RATE = SAMPLE_RATE / FRAME_SAMPLES  # 12.5 Hz
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE  # 80 ms
WIRE_SAMPLE = np.dtype("<f4")
# Full scale is 1. The margin admits overshoot from filters and lossy codecs, and stays far below
# both int16-range mistakes and values that could overflow inside Mimi.
MAX_AMPLITUDE = 16.0

Samples: TypeAlias = NDArray[np.float32]
Latent: TypeAlias = NDArray[np.float32]  # what Pocket TTS has in place of codes
Codes: TypeAlias = NDArray[np.int64]

NO_AUDIO: Samples = np.zeros(0, dtype=np.float32)


def frames_covering(seconds: float) -> int:
    """The fewest frames that last this long."""
    return math.ceil(round(seconds * FRAME_RATE, 6))  # 0.56 s is 7 frames, despite its last bit


def peak_of(samples: NDArray[Any]) -> float:
    """The largest magnitude, or NaN if any sample is. `abs`, `max` and `min` are all slower."""
    return float(max(samples.item(samples.argmax()), -samples.item(samples.argmin())))


def to_wire(samples: Samples) -> bytes:
    return samples.astype(WIRE_SAMPLE, copy=False).tobytes()


def silent_frame() -> Samples:
    return np.zeros(FRAME_SAMPLES, dtype=np.float32)


def silence(frames: int) -> Samples:
    return np.zeros((frames, FRAME_SAMPLES), dtype=np.float32)
