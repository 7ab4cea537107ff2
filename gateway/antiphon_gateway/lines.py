"""The two directions of a live line, for protocols that carry bare samples and mark speech."""

import base64
import contextlib
from collections.abc import Iterator

import numpy as np

from antiphon import Chunk, InvalidInput
from antiphon.audio.framing import Framer
from antiphon.audio.samples import BlockReader, Encoding, default_rate
from antiphon.frames import Samples

SPEECH_GAP = 12  # frames of silence that end a stretch of the model's speech; a breath is shorter

_SLICE = 1 << 16  # bytes
_QUIETEST_SPEECH = 10 ** (-45 / 10)  # mean square; full scale is 1


class LineReader:
    """Turns a caller's base64 audio into frames at 24 kHz. Its encoding may change on the way."""

    def __init__(self) -> None:
        self._framer = Framer(is_live=True)
        self._readers: dict[Encoding, BlockReader] = {}

    @property
    def seconds(self) -> float:
        return self._framer.seconds

    def read(self, payload: object, encoding: Encoding, rate: int = 0) -> Iterator[Samples]:
        """The frames [n, 1920] that this payload completes, a few seconds at a time."""
        if encoding not in self._readers:
            self._readers[encoding] = BlockReader(encoding)
        data = _from_base64(payload)
        for start in range(0, len(data), _SLICE):
            (samples,) = self._readers[encoding].read(data[start : start + _SLICE])
            yield self._framer.push(samples, rate or default_rate(encoding))

    def flush(self) -> Samples:
        """What is held back, as frames padded with zeros."""
        return self._framer.flush()


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def is_speech(chunk: Chunk) -> bool:
    """Whether the model speaks in a chunk. A duplex model makes audio when it is silent too."""
    return bool(chunk.text.strip()) or float(np.mean(chunk.audio**2)) > _QUIETEST_SPEECH


def _from_base64(payload: object) -> bytes:
    if isinstance(payload, str):
        with contextlib.suppress(ValueError):
            return base64.b64decode(payload, validate=True)
    raise InvalidInput("the audio must be a base64 string")
