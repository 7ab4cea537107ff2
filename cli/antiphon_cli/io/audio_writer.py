"""Writes 24 kHz mono audio as it arrives."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

from antiphon.atomic_files import atomic_file, is_stream
from antiphon.audio.encoding import to_pcm16, wav_header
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


class AudioSink(Protocol):
    def write(self, samples: Samples) -> None: ...


@contextlib.contextmanager
def open_writer(target: str) -> Iterator[AudioSink]:
    """A writer for a path, or for standard output if the target is "-".

    A file is replaced only if the block succeeds, and audio came.
    """
    path = Path(target)
    if target == "-":
        yield _PipeWriter(sys.stdout.buffer)
    elif is_stream(path):
        with atomic_file(path) as pipe:
            yield _PipeWriter(pipe)
    elif path.suffix.lower() not in _FORMATS:
        raise InvalidInput(f"cannot write {path}: its name must end in {', '.join(_FORMATS)}")
    else:
        with (
            atomic_file(path) as file,
            contextlib.closing(_FileWriter(file, *_FORMATS[path.suffix.lower()])) as writer,
        ):
            yield writer
            if not writer.samples:
                raise InvalidInput(f"there is no audio to write to {path}")


class _FileWriter:
    def __init__(self, file: IO[bytes], container: str, subtype: str) -> None:
        import soundfile

        self.samples = 0
        self._file = _DeferredErrors(file)
        self._sound = soundfile.SoundFile(
            self._file, "w", SAMPLE_RATE, 1, subtype, format=container
        )

    def write(self, samples: Samples) -> None:
        self._sound.write(samples.clip(-1, 1))
        self._file.raise_any()
        self.samples += len(samples)

    def close(self) -> None:
        self._sound.close()
        self._file.raise_any()


class _DeferredErrors:
    """A file that keeps a failed write's error, as libsndfile's callback would swallow it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell = file.seek, file.tell
        self._file = file
        self._failure: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            self._file.write(data)
        except BaseException as failure:  # Ctrl-C too
            self._failure = failure
        return len(data)

    def raise_any(self) -> None:
        if self._failure:
            raise self._failure


class _PipeWriter:
    """Writes a WAV file of unknown length."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._header = wav_header()

    def write(self, samples: Samples) -> None:
        self._pipe.write(self._header + to_pcm16(samples))
        self._pipe.flush()
        self._header = b""
