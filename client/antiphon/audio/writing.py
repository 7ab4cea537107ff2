"""Writes 24 kHz mono audio as it arrives."""

import contextlib
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

import numpy as np
import soundfile

from antiphon.drafts import Draft
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE, Samples

# The format and subtype for each file extension.
_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".aiff": ("AIFF", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "OPUS"),
    ".opus": ("OGG", "OPUS"),
}
_UNKNOWN_LENGTH = 0xFFFFFFFF
_STREAMED_WAV_HEADER = struct.pack(
    "<4sI4s4sIHHIIHH4sI",
    *(b"RIFF", _UNKNOWN_LENGTH, b"WAVE"),
    *(b"fmt ", 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16),  # PCM, mono, 16 bits
    *(b"data", _UNKNOWN_LENGTH),
)


class AudioSink(Protocol):
    def write(self, samples: Samples) -> None: ...


@contextlib.contextmanager
def open_writer(target: str) -> Iterator[AudioSink]:
    """A writer for a path, or for standard output if the target is "-".

    A file is replaced when the block ends, and only if audio came: a failed call destroys nothing.
    """
    path = Path(target)
    if target == "-":
        yield _PipeWriter(sys.stdout.buffer)
    elif path.exists() and not path.is_file():
        with Draft(path) as pipe:
            yield _PipeWriter(pipe.file)
    elif path.suffix.lower() not in _FORMATS:
        raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(_FORMATS)}")
    else:
        container, subtype = _FORMATS[path.suffix.lower()]
        with (
            Draft(path) as draft,
            soundfile.SoundFile(
                draft.file.fileno(), "w", SAMPLE_RATE, 1, subtype, format=container, closefd=False
            ) as sound,
        ):
            yield _FileWriter(sound, draft)


class _FileWriter:
    def __init__(self, sound: soundfile.SoundFile, draft: Draft) -> None:
        self._sound = sound
        self._draft = draft

    def write(self, samples: Samples) -> None:
        self._sound.write(samples.clip(-1, 1))
        self._draft.keep()


class _PipeWriter:
    """Writes a WAV file of unknown length."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._header = _STREAMED_WAV_HEADER

    def write(self, samples: Samples) -> None:
        pcm16 = np.rint(samples * 32768).clip(-32768, 32767).astype("<i2")
        self._pipe.write(self._header + pcm16.tobytes())
        self._pipe.flush()
        self._header = b""
