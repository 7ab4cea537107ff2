"""Opens one audio or video file with FFmpeg, and decodes all that it can of one track."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from antiphon.audio.losses import LossDetector
from antiphon.audio.readers import (
    Reader,
    more_samples_follow,
    peek_wav_header,
    wav_length,
    wav_packets,
)
from antiphon.audio.signatures import ANY_FILE, LONGEST_SIGNATURE, OTHER_FILE, SYNC_WORD
from antiphon.audio.timeline import TimedFrame
from antiphon.errors import InvalidInput

# Playlists and the like are in neither list: they make FFmpeg open other files and URLs.
_WITH_CLOCK = "asf avi dhav flac flv live_flv matroska mov mpeg mpegts mxf nsv nut ogg rm wtv"
# For these, FFmpeg makes timestamps up, and gets them wrong after a change of sample rate.
# Bare GSM and AMR frames are left out, as FFmpeg often takes telephone samples for them.
_WITHOUT_CLOCK = (
    "aa aac ac3 adx aiff amr ape ast au avr bonk caf codec2 dsf dss dts dtshd dv eac3 "
    "g723_1 g729 gxf iamf iff ilbc ircam ivr lc3 loas mlp mmf mp3 mpc mpc8 nistsphere nuv oma "
    "osq pvf qcp qoa rka rso sbc shn smjpeg sox spdif swf tak truehd tta voc vqf w64 wav wv wve "
    "xwma"
)
_SAFE = {
    "format_whitelist": ",".join(f"{_WITH_CLOCK} {_WITHOUT_CLOCK}".split()),
    "protocol_whitelist": "none",
}
# Telephone systems save these with no header, so only the name can tell.
HEADERLESS = {
    ".al": "alaw", ".alaw": "alaw", ".ul": "mulaw", ".ulaw": "mulaw", ".sln": "s16le",
    ".g722": "g722", ".g729": "g729", ".gsm": "gsm",
}  # fmt: skip
_GLANCE = {"probesize": "4096", "analyzeduration": "1"}  # a pipe may be live
_LONG_LOOK = {"probesize": "50000000", "analyzeduration": "600000000"}  # bytes, microseconds

_MOST_FAILED_READS = 100  # in a row
_MOST_MISSING = 0.5  # seconds at the end that a header's rounding explains

_FRAMES_AS_PROOF = 3  # that decode one after another, which bare samples never do


def is_file(data: bytes | bytearray | memoryview) -> bool:
    """Whether these are the first bytes of an audio file, and not bare samples."""
    start = bytes(data[:LONGEST_SIGNATURE])
    if not SYNC_WORD.match(start):
        return bool(ANY_FILE.match(start) or OTHER_FILE.match(start))
    faults: list[None] = []
    try:
        container = Container(Reader(io.BytesIO(data)), "", None)
    except InvalidInput:
        return False
    with contextlib.closing(container):
        frames = container.frames(on_damage=lambda: faults.append(None))
        count = sum(1 for _ in itertools.islice(frames, _FRAMES_AS_PROOF))
    return count == _FRAMES_AS_PROOF and not faults


class Container:
    """One file, open at one of its audio tracks, which are counted from 1."""

    def __init__(self, reader: Reader, name: str, track: int | None) -> None:
        self.used = 0  # bytes up to the last packet that was read
        self._name = name
        self._reader = reader
        self._origin: float | None = None  # the timestamp at which playing starts, in seconds
        self._reached = 0.0  # the latest timestamp of any stream
        with contextlib.ExitStack() as stack:
            self._wav_header = peek_wav_header(reader) or b""
            self._is_overlong = self._outlasts_wav_header()
            self._container = self._open(stack, track or 1)
            self._formats = set(self._container.format.name.split(","))
            self.tracks = [_describe(stream) for stream in self._container.streams.audio]
            self.track = self._choose(track)
            self._stream = self._container.streams.audio[self.track - 1]
            self.close = stack.pop_all().close

    @property
    def duration(self) -> float | None:
        """Seconds, if the header says."""
        ticks = self._container.duration
        return ticks / 1e6 if ticks and ticks > 0 else None

    @property
    def holds_floats(self) -> bool:
        """Whether the samples are stored as they are, so that no decoder can be blamed for them."""
        return self._stream.codec_context.name.startswith("pcm_f") and not self._is_overlong

    def list_tracks(self, numbers: list[int]) -> str:
        listed = ", ".join(f"{number}{self.tracks[number - 1]}" for number in numbers[:16])
        return f"track{'s' * (len(numbers) > 1)} {listed}"

    def frames(self, on_damage: Callable[[], None]) -> Iterator[TimedFrame]:
        """Every frame that can be decoded, with its time if the format has a clock."""
        import av

        has_clock = bool(self._formats & set(_WITH_CLOCK.split()))
        if self._container.start_time is not None:
            self._origin = self._container.start_time / 1e6
        decode, tick = self._stream.codec_context.decode, float(self._stream.time_base)
        for packet in self._packets(on_damage):
            try:
                frames = decode(packet)
            except av.FFmpegError:
                on_damage()
                continue
            for frame in frames:
                is_timed = has_clock and frame.pts is not None
                time = frame.pts * tick - (self._origin or 0) if is_timed else None
                if frame.samples and frame.sample_rate > 0:
                    yield TimedFrame(frame, time)
        if self._is_overlong or self._is_cut_short():
            on_damage()

    def _open(self, stack: contextlib.ExitStack, tracks_wanted: int) -> Any:
        import av

        if not (start := self._reader.peek(LONGEST_SIGNATURE)):
            raise InvalidInput(f"{self._name} is empty")
        suffix = PurePath(self._name).suffix.lower()
        format = None if ANY_FILE.match(start) else HEADERLESS.get(suffix)

        def attempt(options: dict[str, str]) -> Any:
            file: Any = io.BytesIO(self._wav_header) if self._is_wav_pipe else self._reader
            options = {"sample_rate": "8000"} if format else _SAFE | options
            options |= {"ignore_length": "1"} if self._is_overlong else {}
            return stack.enter_context(
                av.open(file, "r", format, container_options=options, metadata_errors="ignore")
            )

        try:
            container = attempt({} if self._reader.seekable() else _GLANCE)
            if len(_usable_tracks(container)) < tracks_wanted:
                # Some formats do not list their tracks, and the sound may start late.
                container.close()
                self._reader.rewind()
                container = attempt(_LONG_LOOK)
        except (av.FFmpegError, OSError) as error:
            raise InvalidInput(
                f"{self._name} is not audio in a known format, or is damaged. Raw samples have to "
                "be passed as bytes, with --raw, or in a file that is named like .ulaw or .alaw"
            ) from error
        self._reader.stop_keeping()
        return container

    @property
    def _is_wav_pipe(self) -> bool:
        return bool(self._wav_header) and not self._reader.seekable()

    def _choose(self, track: int | None) -> int:
        if not (usable := _usable_tracks(self._container)):
            raise InvalidInput(f"{self._name} has no audio track that can be decoded")
        if track is not None and track not in usable:
            raise InvalidInput(
                f"{self._name} has no audio track {track} that can be decoded; it has "
                f"{self.list_tracks(usable)}"
            )
        return track or usable[0]

    def _packets(self, on_damage: Callable[[], None]) -> Iterator[Any]:
        """The track's packets, and then None, which empties the decoder."""
        import av

        if self._is_wav_pipe:
            yield from map(av.Packet, wav_packets(self._reader, self._wav_header))
            return
        losses = LossDetector(self._formats)
        for packet in self._demux(on_damage):
            self.used = max(self.used, (packet.pos or 0) + 1)
            if span := _span(packet):
                self._origin = span[0] if self._origin is None else self._origin
                self._reached = max(self._reached, span[1])
            if packet.stream is not self._stream:
                losses.pass_over(packet)
                continue
            if losses.follows_loss(packet, span):
                on_damage()
            yield packet
        yield None

    def _demux(self, on_damage: Callable[[], None]) -> Iterator[Any]:
        """The packets of every stream, going on after errors."""
        import av

        failures = 0
        while failures < _MOST_FAILED_READS:
            try:
                for packet in self._container.demux():
                    if packet.size:  # a decoder takes an empty packet for the end
                        failures = 0
                        yield packet
                return
            except IndexError:  # PyAV's, on reaching the end, if damage made a new stream appear
                on_damage()
                return
            except av.FFmpegError:
                failures += 1
                on_damage()

    def _outlasts_wav_header(self) -> bool:
        if not (self._reader.seekable() and (length := wav_length(self._wav_header))):
            return False
        self._reader.seek(len(self._wav_header) + length)
        outlasts = more_samples_follow(self._reader)
        self._reader.rewind()
        return outlasts

    def _is_cut_short(self) -> bool:
        """Whether the file ended before its header said it would."""
        if self._wav_header:
            promised = len(self._wav_header) + (wav_length(self._wav_header) or 0)
            size = self._reader.seek(0, io.SEEK_END) if self._reader.seekable() else None
            return (size or self._reader.tell()) < promised
        # Other lengths are guesses from the bit rate. An MP3 that states its own starts after 0.
        is_exact = self._formats & {"flac", "flv", "matroska", "mov", "wv"} or (
            "mp3" in self._formats and self._origin
        )
        return bool(is_exact) and self._reached < (self.duration or 0) - _MOST_MISSING


def _span(packet: Any) -> tuple[float, float] | None:
    """When a packet starts and ends, in seconds, if it says."""
    if (start := packet.pts) is None:
        return None
    tick = float(packet.time_base)
    return start * tick, (start + (packet.duration or 0)) * tick


def _usable_tracks(container: Any) -> list[int]:
    numbered = enumerate(container.streams.audio, 1)
    return [number for number, stream in numbered if stream.codec_context is not None]


def _describe(stream: Any) -> str:
    """A track's language and title, in brackets, if it has any."""
    language = None if stream.language == "und" else stream.language
    facts = ", ".join(filter(None, [language, stream.metadata.get("title")]))
    return f" ({facts[:60]})" if facts else ""
