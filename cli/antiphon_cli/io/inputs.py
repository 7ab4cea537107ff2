"""Turns a command's input argument into the client library's `pcm`."""

import contextlib
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from antiphon.audio.devices import Microphone
from antiphon.audio.files import AudioFile, open_for_reading
from antiphon.audio.samples import Encoding
from antiphon.audio.source import Recording, is_pipe
from antiphon.calls.persona import read_recording
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, Samples
from antiphon.threads import run_blocking
from antiphon_cli.io.terminal import report_warning
from antiphon_runtime.settings import DEMO_CLIP

STANDARD_STREAM = "-"
MICROPHONE = "mic"
INPUT_HELP = "An audio file, `-` for standard input, or `mic`."


@dataclass(frozen=True)
class AudioInput:
    pcm: Recording
    sample_rate: int | None = None
    encoding: Encoding = "pcm16"
    bulk: bool | None = None  # True for a raw file, whose blocks would pass for live audio


def default_input() -> str:
    """The microphone at a terminal, and otherwise whatever is piped in."""
    return MICROPHONE if sys.stdin.isatty() else STANDARD_STREAM


def is_live(name: str) -> bool:
    return name in (STANDARD_STREAM, MICROPHONE) or is_pipe(name)


def probe(name: str, raw: Encoding | None, track: int | None) -> float | None:
    """Checks that an input can be read, and gives its length in seconds if that is known."""
    if is_live(name):
        return None
    if raw is not None:
        open_for_reading(name).close()
        return None
    with AudioFile(name, track) as file:
        return file.duration


@contextlib.contextmanager
def open_input(name: str, raw: Encoding | None, sample_rate: int | None) -> Iterator[AudioInput]:
    if raw is None and sample_rate is not None:
        raise InvalidInput("--sample-rate goes with --raw: other input carries its own rate")
    recording = partial(Recording, on_warning=report_warning)
    if name == MICROPHONE:
        with Microphone() as microphone:
            yield AudioInput(recording(microphone))
    elif raw is None:
        yield AudioInput(recording(standard_input() if name == STANDARD_STREAM else name))
    else:
        with standard_input() if name == STANDARD_STREAM else open_for_reading(name) as file:
            blocks = recording(iter(partial(file.read, 1 << 14), b""))
            yield AudioInput(blocks, sample_rate, raw, bulk=file.seekable() or None)


def sample_frames(path: Path | None, seconds: float = 60) -> Samples:
    """The start of a recording, or else the demo's clip, as [frames, 1920]."""
    samples = run_blocking(read_recording(path or DEMO_CLIP, seconds))
    return np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)


def standard_input() -> IO[bytes]:
    # Unbuffered: a read returns what has come so far, and holds no lock that exit would wait for.
    stream = io.FileIO(sys.stdin.fileno(), closefd=False)
    stream.name = "standard input"
    return stream
