"""Writes 24 kHz mono audio as it arrives."""

import os
import struct
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Protocol, Self

import numpy as np
import soundfile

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


class FileWriter:
    """Replaces the file when closed, and only if audio came: a failed call destroys nothing."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(_FORMATS)}")
        container, subtype = _FORMATS[path.suffix.lower()]
        self._path = path
        self._draft = path.with_name(f".{path.name}.{os.getpid()}.part")
        self._has_audio = False
        self._file = open_for_writing(self._draft, shown_as=path)
        self._sound = soundfile.SoundFile(
            self._file.fileno(), "w", SAMPLE_RATE, 1, subtype, format=container, closefd=False
        )

    def write(self, samples: Samples) -> None:
        self._sound.write(samples.clip(-1, 1))
        self._has_audio |= len(samples) > 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()
        self._file.close()
        if self._has_audio:
            self._draft.replace(self._path)
        else:
            self._draft.unlink()


class PipeWriter:
    """Writes a WAV file of unknown length."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._header = _STREAMED_WAV_HEADER

    def write(self, samples: Samples) -> None:
        pcm16 = np.rint(samples * 32768).clip(-32768, 32767).astype("<i2")
        self._pipe.write(self._header + pcm16.tobytes())
        self._pipe.flush()
        self._header = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pipe is not sys.stdout.buffer:
            self._pipe.close()


def open_writer(target: str) -> AbstractContextManager[AudioSink]:
    """A writer for a path, or for standard output if the target is "-"."""
    if target == "-":
        return PipeWriter(sys.stdout.buffer)
    path = Path(target)
    if path.exists() and not path.is_file():
        return PipeWriter(open_for_writing(path, shown_as=path))
    return FileWriter(path)


def open_for_writing(path: Path, shown_as: Path) -> IO[bytes]:
    try:
        return path.open("wb")
    except OSError as error:
        raise InvalidInput(f"cannot write {shown_as}: {error.strerror}") from error
