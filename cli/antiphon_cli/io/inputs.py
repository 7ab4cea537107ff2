"""Turns a command's input argument into the client library's `pcm`."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from antiphon.audio.devices import Microphone
from antiphon.audio.files import AudioFile, OnWarning, open_for_reading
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


@dataclass(frozen=True)
class Choices:
    """How to read each of a command's inputs, and what to take from it."""

    raw: Encoding | None
    sample_rate: int | None
    track: int | None = None
    channel: int | None = None
    split: bool | list[str] | None = None

    def __post_init__(self) -> None:
        if self.raw is None and self.sample_rate is not None:
            raise InvalidInput("--sample-rate goes with --raw: other input carries its own rate")
        if self.channel and self.split:
            raise InvalidInput("either choose a --channel or --split the channels, not both")

    @property
    def summary(self) -> str:
        """As JSON, which indexes store. Unset ones are left out, so a new one outdates nothing."""
        return json.dumps({k: value for k, value in asdict(self).items() if value is not None})

    def probe(self, name: str) -> float | None:
        """Checks that an input can be read, and gives its length in seconds if that is known."""
        if is_live(name):
            return None
        if self.raw is not None:
            open_for_reading(name).close()
            return None
        with AudioFile(name, self.track) as file:
            return file.duration

    @contextlib.contextmanager
    def open(self, name: str, warn: OnWarning = report_warning) -> Iterator[AudioInput]:
        recording = partial(Recording, track=self.track, channel=self.channel, on_warning=warn)
        if name == MICROPHONE:
            with Microphone() as microphone:
                yield AudioInput(recording(microphone))
        elif self.raw is None:
            yield AudioInput(recording(standard_input() if name == STANDARD_STREAM else name))
        else:
            with standard_input() if name == STANDARD_STREAM else open_for_reading(name) as file:
                blocks = recording(iter(partial(file.read, 1 << 14), b""))
                yield AudioInput(blocks, self.sample_rate, self.raw, bulk=file.seekable() or None)


def sample_frames(path: Path | None, seconds: float = 60) -> Samples:
    """The start of a recording, or else the demo's clip, as [frames, 1920]."""
    samples = run_blocking(read_recording(path or DEMO_CLIP, seconds))
    return np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)


def standard_input() -> IO[bytes]:
    # Unbuffered: a read returns what has come so far, and holds no lock that exit would wait for.
    stream = io.FileIO(sys.stdin.fileno(), closefd=False)
    stream.name = "standard input"
    return stream
