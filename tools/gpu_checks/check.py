"""What a check is, and what the checks share."""

import contextlib
import math
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from antiphon.audio.samples import to_channels
from antiphon.frames import SAMPLE_RATE, Samples
from antiphon.hosting.local import LocalServices


class Failed(Exception):
    """A result is wrong."""


class Skipped(Exception):
    """A check does not apply to this machine."""


@dataclass(frozen=True)
class Setup:
    device: str  # "cuda", or "cpu" in a rehearsal
    audio: Path
    scratch: Path  # a folder that lasts for the run
    stop_at: float = math.inf  # on the monotonic clock; a measurement starts no trial after it


@dataclass(frozen=True)
class Finding:
    text: str  # one line for the summary
    figures: list[dict[str, Any]] = field(default_factory=list)  # rows for results.json


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Setup], Finding]  # it is pickled, and raises if the check fails
    needs: tuple[str, ...] = ()  # packages beyond the services' own
    shape: str | None = None  # of a full-size model, for which it needs the whole GPU
    is_extra: bool = False  # it gets the time that is left over, and is skipped if that runs out


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


@contextlib.contextmanager
def services(
    setup: Setup, flags: dict[str, object], names: tuple[str, ...] = ("codec", "lm")
) -> Iterator[LocalServices]:
    local = LocalServices.private(flags | {"device": setup.device}, names)
    try:
        yield local
    finally:
        local.stop()


def read_wav(path: Path) -> Samples:
    """With no audio library, so it takes only the services' own format."""
    with contextlib.suppress(wave.Error, EOFError), wave.open(str(path)) as file:
        if file.getparams()[:3] == (1, 2, SAMPLE_RATE) and (data := file.readframes(-1)):
            return to_channels(np.frombuffer(data, "<i2")).ravel()
    raise Failed(f"{path} is not a 24 kHz mono 16-bit WAV file with samples in it")
