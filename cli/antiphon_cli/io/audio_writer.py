"""Writes 24 kHz audio as it arrives."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeAlias

from antiphon.atomic_files import atomic_file, is_stream
from antiphon.audio.encoding import to_pcm16, wav_header
from antiphon.errors import Error, InvalidInput
from antiphon.frames import SAMPLE_RATE, Samples

# The format and subtype for each file extension.
FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".aiff": ("AIFF", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "OPUS"),
    ".opus": ("OGG", "OPUS"),
}

AudioSink: TypeAlias = Callable[[Samples], None]


@contextlib.contextmanager
def open_writer(target: str, channels: int = 1) -> Iterator[AudioSink]:
    """A writer for a path, or for standard output if the target is "-".

    A file is replaced only if the block succeeds, and audio came.
    """
    if target == "-":
        yield _pipe_writer(sys.stdout.buffer, channels)
        return
    if not is_stream(path := Path(target)) and path.suffix.lower() not in FORMATS:
        raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(FORMATS)}")
    with atomic_file(path) as file, writer_on(file, path, channels) as writer:
        yield writer


@contextlib.contextmanager
def writer_on(file: IO[bytes], path: Path, channels: int) -> Iterator[AudioSink]:
    """For a file that is open. With several channels, it takes [samples, channels]."""
    if is_stream(path):
        yield _pipe_writer(file, channels)
        return
    with contextlib.closing(_FileWriter(file, channels, *FORMATS[path.suffix.lower()])) as writer:
        yield writer.write
        if not writer.samples:
            raise InvalidInput(f"there is no audio to write to {path}")


class _FileWriter:
    def __init__(self, file: IO[bytes], channels: int, container: str, subtype: str) -> None:
        import soundfile

        self.samples = 0
        self._file = _DeferredErrors(file)
        self._thread = ThreadPoolExecutor(1)  # as Ctrl-C would be lost in one of its callbacks
        self._sound = soundfile.SoundFile(
            self._file, "w", SAMPLE_RATE, channels, subtype, None, container
        )

    def write(self, samples: Samples) -> None:
        self.samples += len(samples)
        self._run(self._sound.write, samples.clip(-1, 1))

    def close(self) -> None:
        with self._thread:
            self._run(self._sound.close)

    def _run(self, function: Callable[..., Any], *arguments: object) -> None:
        self._thread.submit(function, *arguments).result()
        if self._file.failure:
            raise self._file.failure


class _DeferredErrors:
    """A file that keeps a failed write's error, as libsndfile's callback would swallow it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell = file.seek, file.tell
        self._file = file
        self.failure: Error | None = None

    def write(self, data: bytes) -> int:
        try:
            self._file.write(data)
        except Error as failure:
            self.failure = failure
        return len(data)


def _pipe_writer(pipe: IO[bytes], channels: int) -> AudioSink:
    """Writes a WAV file of unknown length."""
    header = iter([wav_header(channels=channels)])

    def write(samples: Samples) -> None:
        pipe.write(next(header, b"") + to_pcm16(samples))
        pipe.flush()

    return write
