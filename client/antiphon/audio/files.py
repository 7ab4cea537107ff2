"""Reads audio files and pipes a block at a time, whatever has happened to them."""

import contextlib
import io
import itertools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from antiphon.audio.channels import Block
from antiphon.audio.containers import Container
from antiphon.audio.framing import check_sample_rate
from antiphon.audio.readers import Reader
from antiphon.audio.samples import check_range
from antiphon.audio.signatures import ID3, LONGEST_SIGNATURE, NEEDS_SEEKING
from antiphon.audio.timeline import Silence, Skip, follow_clock, seconds_of
from antiphon.errors import InvalidInput
from antiphon.frames import Samples
from antiphon.printable import printable
from antiphon.threads import iterate

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
OnWarning: TypeAlias = Callable[[str], None]

_BLOCK = 1 << 15  # samples of all channels that a file gives at a time; a pipe gives what it has
_SHORTEST_FILE = 0.1  # seconds, among joined files
_MOST_FALSE_STARTS = 100  # shorter ones than that, after which the rest is taken to be junk
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

log = logging.getLogger(__name__)


def log_warning(message: str) -> None:
    log.warning("%s", printable(message))


class AudioFile(contextlib.AbstractContextManager["AudioFile"]):
    """An open audio or video file.

    Opening reads only the header. Reading warns once of damage, and once of tracks left out.
    """

    def __init__(
        self, source: File, track: int | None = None, on_warning: OnWarning = log_warning
    ) -> None:
        if isinstance(source, io.TextIOBase):
            raise InvalidInput("an audio file must be opened in binary mode")
        self.name = name_of(source)
        self._track = track
        self._on_warning = on_warning
        self._time = 0.0  # on the file's clock
        self._damaged_at: float | None = None
        self._has_mentioned_damage = False
        self._stack = contextlib.ExitStack()
        with self._stack, self._reading():
            if isinstance(source, str | os.PathLike):
                source = self._stack.enter_context(open_for_reading(self.name))
            self._reader = Reader(source)
            self._container = self._open_container()
            self._stack = self._stack.pop_all()
        self.duration = self._container.duration  # seconds, if the header says; it can lie

    def close(self) -> None:
        self._container.close()
        self._stack.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def blocks(self) -> Iterator[Block | Skip]:
        """The channels' samples, and the skips that keep them on the file's clock."""
        self._mention_other_tracks()
        has_samples = False
        for item in _gather(self._converted(), _BLOCK if self._reader.seekable() else 0):
            self._mention_any_damage()
            has_samples = True
            yield item
        if not has_samples:
            raise InvalidInput(f"{self.name} holds no audio samples")
        self._mention_any_damage()

    def lengths(self) -> Iterator[float]:
        """The seconds of audio that `blocks` would have given so far, every so often."""
        seconds = told = 0.0
        for count, item in enumerate(self._decoded(), 1):
            if not isinstance(item, Skip):
                seconds += item.seconds if isinstance(item, Silence) else seconds_of(item)
            if count % 1024 == 0 or seconds > told + 30:
                yield (told := seconds)
        yield seconds

    def _decoded(self) -> Iterator[Any]:
        """FFmpeg's frames, and the gaps between them, of each of the files that were joined."""
        false_starts = 0
        with self._reading():
            while True:
                start = self._time
                frames = self._container.frames(self._note_damage)
                for item in follow_clock(frames, self._note_damage):
                    is_gap = isinstance(item, Silence | Skip)
                    self._time += item.seconds if is_gap else seconds_of(item)
                    yield item
                false_starts += self._time < start + _SHORTEST_FILE
                used = self._container.used
                while True:
                    if false_starts > _MOST_FALSE_STARTS or not self._reader.find_next_file(used):
                        return
                    if self._open_next_file():
                        break
                    used, false_starts = 0, false_starts + 1

    def _open_next_file(self) -> bool:
        if not ID3.match(self._reader.peek(LONGEST_SIGNATURE)):  # a whole file can end in a tag
            self._note_damage()
        try:
            finished, self._container = self._container, self._open_container()
        except InvalidInput:
            return False
        finished.close()
        self._note_damage()
        return True

    def _open_container(self) -> Container:
        pipe = self._reader
        if not pipe.seekable() and NEEDS_SEEKING.match(pipe.peek(LONGEST_SIGNATURE)):
            copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            pipe.copy_rest_to(copy)
            copy.seek(0)
            self._reader = Reader(copy)
        return Container(self._reader, self.name, self._track)

    def _converted(self) -> Iterator[Block | Skip]:
        for item in self._decoded():
            if isinstance(item, Skip):
                yield item
            elif isinstance(item, Silence):
                check_sample_rate(rate := item.before.sample_rate)
                channels, length = item.before.layout.nb_channels, round(item.seconds * rate)
                for left in range(length, 0, -4096):
                    yield Block(np.zeros((channels, min(left, 4096)), np.float32), rate)
            else:
                yield Block(self._checked_samples(item), item.sample_rate)

    def _checked_samples(self, frame: Any) -> Samples:
        """A frame's samples [channels, samples], with full scale 1."""
        kind = np.dtype(_SAMPLE_TYPES[frame.format.packed.name])
        channels, length = frame.layout.nb_channels, frame.samples
        if frame.format.is_planar:
            data = np.array([np.frombuffer(plane, kind, length) for plane in frame.planes])
        else:
            data = np.frombuffer(frame.planes[0], kind, length * channels).reshape(-1, channels).T
        if kind.kind != "f":
            full_scale = np.float32(2.0 ** (8 * kind.itemsize - 1))
            samples: Samples = data.astype(np.float32, order="C") / full_scale
            return samples - np.float32(1) if kind.kind == "u" else samples
        try:
            check_range(data, self.name)
        except InvalidInput:
            if self._container.holds_floats:
                raise
            self._note_damage()  # a decoder can make a shriek of a damaged packet
            return np.zeros(data.shape, np.float32)
        return data.astype(np.float32, order="C")

    def _note_damage(self) -> None:
        if self._damaged_at is None:
            self._damaged_at = self._time

    def _mention_any_damage(self) -> None:
        if self._damaged_at is not None and not self._has_mentioned_damage:
            self._has_mentioned_damage = True
            self._on_warning(
                f"{self.name} is damaged, cut off or joined to another file near "
                f"{self._damaged_at:.1f} s; using all the audio that can be decoded"
            )

    def _mention_other_tracks(self) -> None:
        container = self._container
        others = [n for n in range(1, len(container.tracks) + 1) if n != container.track]
        if others and self._track is None:
            self._on_warning(
                f"{self.name} has {len(container.tracks)} audio tracks; using "
                f"{container.list_tracks([container.track])} and leaving out "
                f"{container.list_tracks(others)}"
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(f"cannot read {self.name}: {error.strerror or error}") from error


async def lasts_longer_than(file: File, seconds: float, track: int | None = None) -> bool:
    """Whether a path or a seekable file holds more audio than this. It is left where it was.

    A header can lie, and so can a packet, so this decodes the audio, in a thread and only as far
    as the limit. A gap counts for the silence that the model would hear of it.
    """

    def lengths() -> Iterator[float]:
        with AudioFile(file, track) as audio:
            for length in audio.lengths():
                yield length
                if length > seconds:
                    return

    start = None if isinstance(file, str | os.PathLike) else (file, file.tell())
    longest = max([length async for length in iterate(lengths())])
    if start:
        start[0].seek(start[1])
    return longest > seconds


def name_of(source: object) -> str:
    """What to call a path or an open file in messages."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the audio stream"


def open_for_reading(path: str | Path) -> IO[bytes]:
    try:
        return Path(path).open("rb", buffering=0)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"cannot read {path}: {cause}") from error


def _gather(items: Iterator[Block | Skip], size: int) -> Iterator[Block | Skip]:
    """Joins short blocks up to `size` samples, as each costs a hand-over between threads."""

    def form(item: Block | Skip) -> tuple[float, int] | None:
        return (item.rate, len(item.samples)) if isinstance(item, Block) else None

    for _, alike in itertools.groupby(items, form):
        for first in alike:
            if isinstance(first, Skip):
                yield first
                continue
            run, length = [first.samples], first.samples.size
            while length < size and isinstance(block := next(alike, None), Block):
                run.append(block.samples)
                length += block.samples.size
            yield Block(np.concatenate(run, axis=1), first.rate)
