"""Everything that may be passed as `pcm`, as one stream of frames."""

import contextlib
import io
import numbers
import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from numpy.typing import NDArray

from antiphon.audio.channels import Block, ChannelPicker, Mixer
from antiphon.audio.containers import HEADERLESS, is_file
from antiphon.audio.files import AudioFile, OnWarning, log_warning, name_of
from antiphon.audio.framing import Framer, check_sample_rate
from antiphon.audio.readers import is_seekable
from antiphon.audio.samples import TELEPHONE_RATE, BlockReader, Bytes, Encoding, default_rate
from antiphon.audio.timeline import Skip, Timeline
from antiphon.errors import InvalidInput
from antiphon.frames import Samples
from antiphon.options import checked_integer
from antiphon.results import Marker
from antiphon.threads import iterate

Audio: TypeAlias = (
    str | os.PathLike[str] | IO[bytes] | Bytes | NDArray[Any] | Iterable[Any] | AsyncIterable[Any]
)


@dataclass(frozen=True, eq=False)
class Recording:
    """Audio, with a choice of what to take from it. It can be passed wherever the audio can.

    Args:
        track: A file's audio track, counted from 1. Unset, it is the first.
        channel: Counted from 1, which is the left. Unset, the channels are mixed.
        on_warning: Is told, from another thread, of damage and of tracks that are left out.
            By default they are logged.
    """

    audio: Audio
    _: KW_ONLY
    track: int | None = None
    channel: int | None = None
    on_warning: OnWarning = log_warning

    def __post_init__(self) -> None:
        checked_integer("the track", self.track, least=1)
        checked_integer("the channel", self.channel, least=1)


Pcm: TypeAlias = Audio | Recording


class AudioSource:
    """A caller's audio, as frames. An array or a file's header is checked on construction."""

    def __init__(self, pcm: Pcm, sample_rate: float | None, encoding: Encoding) -> None:
        self.format, self.is_stored = (sample_rate, encoding), is_stored(pcm)  # as they were given
        has_other_rate = sample_rate not in (None, TELEPHONE_RATE)
        if sample_rate is None:
            sample_rate = default_rate(encoding)
        check_sample_rate(sample_rate)
        self.recording = recording = pcm if isinstance(pcm, Recording) else Recording(pcm)
        self.timeline = Timeline()
        self.duration: float | None = None  # seconds, as far as is known; a header can lie
        self._rate = sample_rate
        self._reader = BlockReader(encoding)
        self._framer = Framer(is_live=not self.is_stored)
        self._is_at_start = True
        self._items: Iterable[Any] | AsyncIterable[Any]

        audio, name = recording.audio, "the audio"
        if isinstance(audio, Bytes) and is_file(audio):
            audio = io.BytesIO(audio)
        if isinstance(audio, str | os.PathLike) or hasattr(audio, "read"):
            self._items, name = self._file_blocks(audio), name_of(audio)
            if has_other_rate and HEADERLESS.get(Path(name).suffix.lower(), "g722") != "g722":
                raise InvalidInput(f"{name} is read at 8 kHz; for another rate, pass its bytes")
            if isinstance(audio, str | os.PathLike) and not is_pipe(audio):
                AudioFile(audio, recording.track).close()
        elif recording.track not in (None, 1):
            raise InvalidInput("only a file has tracks to choose among")
        elif _is_one_block(audio):
            block = self._checked(audio)
            self._reader.finish()
            self._items, self.duration = block.split(), block.samples.shape[1] / sample_rate
        elif isinstance(audio, Iterable | AsyncIterable):
            self._items = audio
        else:
            raise InvalidInput(
                "audio must be a path, an array, bytes or an iterable of blocks, not "
                f"{type(audio).__name__}"
            )
        self._mixer = ChannelPicker(recording.channel, name) if recording.channel else Mixer()

    @property
    def seconds(self) -> float:
        """How much audio has been read. `timeline` maps that to the recording's own clock."""
        return self._framer.seconds

    async def frames(self) -> AsyncGenerator[Samples, None]:
        """Every frame, the last padded with zeros."""
        async with contextlib.aclosing(self.whole_frames_and_markers()) as items:
            async for item in items:
                if isinstance(item, Marker):
                    raise InvalidInput("only `transcribe` takes markers, and not with `parallel`")
                yield item
        for frame in self.flush():
            yield frame

    async def whole_frames_and_markers(self) -> AsyncGenerator[Samples | Marker, None]:
        has_markers = False
        async with contextlib.aclosing(iterate(self._items)) as items:
            async for item in items:
                if isinstance(item, Marker):
                    has_markers = True
                    yield item
                elif isinstance(item, Skip):
                    self.timeline.skip(self.seconds, item.seconds)
                else:
                    block = self._checked(item)
                    for frame in self._framer.push(self._mixer.to_mono(block), block.rate):
                        yield frame
        self._reader.finish()
        if not (self.seconds or has_markers):
            raise InvalidInput("the audio is empty")

    async def blocks(self) -> AsyncGenerator[Block | Skip | Marker, None]:
        """The audio with its channels still apart. Read either this or the frames, not both."""
        async with contextlib.aclosing(iterate(self._items)) as items:
            async for item in items:
                yield item if isinstance(item, Marker | Skip) else self._checked(item)
        self._reader.finish()

    def flush(self) -> Samples:
        """The samples that are held back, as frames padded with zeros. Reading may go on after."""
        return self._framer.flush()

    def _checked(self, item: Any) -> Block:
        if isinstance(item, Block):
            return item
        if self._is_at_start and isinstance(item, Bytes) and is_file(item):
            raise InvalidInput(
                "the blocks are an audio file's bytes, not bare samples; pass the file, or leave "
                "out --raw"
            )
        self._is_at_start = False
        return Block(self._reader.read(item), self._rate)

    def _file_blocks(self, source: Any) -> Iterator[Block | Skip]:
        with AudioFile(source, self.recording.track, self.recording.on_warning) as file:
            self.duration = file.duration
            yield from file.blocks()


def is_stored(pcm: object) -> bool:
    """Whether the audio is all there, and can be read more than once."""
    audio = pcm.audio if isinstance(pcm, Recording) else pcm
    if isinstance(audio, str | os.PathLike):
        return not is_pipe(audio)
    if hasattr(audio, "read"):
        return is_seekable(audio)
    return isinstance(audio, list | tuple) or _is_one_block(audio)


def is_pipe(path: str | os.PathLike[str]) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return Path(path).is_fifo() or Path(path).is_char_device()
    return False


def _is_one_block(pcm: object) -> bool:
    if isinstance(pcm, list | tuple):
        return bool(pcm) and isinstance(pcm[0], numbers.Number)
    return isinstance(pcm, Bytes) or hasattr(pcm, "__array__")
