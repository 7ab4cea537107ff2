"""Reads audio files and pipes a block at a time. The content decides the format, never the name."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import av
import numpy as np

from antiphon.audio.samples import check_range
from antiphon.errors import InvalidInput
from antiphon.frames import Samples

# Playlists and the like are left out: they make FFmpeg open other files and URLs.
_FORMATS = "wav,w64,aiff,au,caf,flac,mp3,aac,ac3,ogg,mov,matroska,asf,amr,wv,nistsphere,avi,mpegts"


class AudioFile:
    """An open audio file. Iterating gives blocks of mono samples, each with its sample rate."""

    def __init__(self, source: str | os.PathLike[str] | IO[bytes]) -> None:
        if isinstance(source, str | os.PathLike):
            self.name = os.fsdecode(source)
            self._own_file: IO[bytes] | None = open_for_reading(self.name)
            reader = _Reader(self._own_file)
        else:
            name = getattr(source, "name", None)
            self.name = name if isinstance(name, str) else "the audio stream"
            self._own_file = None
            reader = _Reader(source)
        self._container: Any = None
        try:
            self._open(reader)
        except BaseException:
            self.close()
            raise

    def _open(self, reader: "_Reader") -> None:
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        if not reader.seekable():
            options |= {"probesize": "4096", "analyzeduration": "1"}  # a pipe may be live
        try:
            self._container = av.open(reader, "r", options=options, metadata_errors="ignore")
        except (av.FFmpegError, OSError) as error:
            if not reader.has_data:
                raise InvalidInput(f"{self.name} is empty") from None
            raise InvalidInput(
                f"{self.name} is not audio in a known format, or is damaged. Raw samples have to "
                "be passed as bytes, or with --raw"
            ) from error
        if not self._container.streams.audio:
            raise InvalidInput(f"{self.name} has no audio track")

    @property
    def duration(self) -> float | None:
        """Seconds, if the header says."""
        ticks = self._container.duration
        return ticks / av.time_base if ticks and ticks > 0 else None

    def __iter__(self) -> Iterator[tuple[Samples, int]]:
        seconds = 0.0
        try:
            for frame in self._container.decode(audio=0):
                samples = _to_mono(frame)
                check_range(samples, self.name)
                seconds += len(samples) / frame.sample_rate
                yield samples, frame.sample_rate
        except (av.FFmpegError, OSError) as error:
            raise InvalidInput(
                f"{self.name} cannot be decoded after {seconds:.1f} s: {error.strerror}"
            ) from error
        if not seconds:
            raise InvalidInput(f"{self.name} holds no audio samples")

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        if self._own_file is not None:
            self._own_file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_for_reading(path: str | Path) -> IO[bytes]:
    try:
        return Path(path).open("rb", buffering=0)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"cannot read {path}: {cause}") from error


def _to_mono(frame: Any) -> Samples:
    sample_type = np.dtype(_SAMPLE_TYPES[frame.format.packed.name])
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = [np.frombuffer(plane, sample_type, frame.samples) for plane in frame.planes]
        data = np.stack(planes, axis=1)
    else:
        data = np.frombuffer(frame.planes[0], sample_type, frame.samples * channels)
    mono: Samples = data.reshape(-1, channels).mean(axis=1, dtype=np.float32)
    if sample_type.kind == "f":
        return mono
    full_scale = 2.0 ** (8 * sample_type.itemsize - 1)
    return (mono - full_scale if sample_type.kind == "u" else mono) / np.float32(full_scale)


_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class _Reader:
    """Hides a file's name from FFmpeg, and hands over what a pipe has without waiting for more."""

    def __init__(self, file: IO[bytes]) -> None:
        self.has_data = False
        self._file = file
        self._read = getattr(file, "read1", file.read)

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._read(size)
        self.has_data |= bool(data)
        return data

    def seekable(self) -> bool:
        return hasattr(self._file, "seekable") and self._file.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):  # a wrong length in a header can point anywhere
            return -1

    def tell(self) -> int:
        return self._file.tell()
