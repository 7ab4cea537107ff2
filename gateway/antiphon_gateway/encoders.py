"""Speech as a stream of bytes in a common format, at any speed."""

import contextlib
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from fractions import Fraction
from typing import Any, cast

import av

from antiphon import SAMPLE_RATE
from antiphon.audio.encoding import to_pcm16, wav_header
from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import Encoding
from antiphon.frames import Samples

CONTENT_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "mulaw": "audio/basic",  # this and the next are bare samples at 8 kHz
    "alaw": "audio/PCMA",
}
# FFmpeg's container and codec.
_COMPRESSED = {
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
}


async def encode(
    speech: AsyncIterable[Samples], form: str, speed: float = 1
) -> AsyncIterator[bytes]:
    """Encodes speech as it comes.

    Even a header waits for the first audio, so that an early failure still gets an error status.
    """
    frames = _frames(speech) if speed == 1 else _at_speed(_frames(speech), speed)
    if form == "flac":
        async for part in _flac(frames):
            yield part
        return
    if form in ("mulaw", "alaw"):
        line = OutputFormat(encoding=cast(Encoding, form))
        async for frame in frames:
            yield line.convert(frame.to_ndarray()[0])
        return
    if form not in _COMPRESSED:
        header = wav_header() if form == "wav" else b""
        async for frame in frames:
            yield header + to_pcm16(frame.to_ndarray()[0])
            header = b""
        return
    (container_name, codec), output = _COMPRESSED[form], _Output()
    options = {"flush_packets": "1"} | ({"page_duration": "80000"} if form == "opus" else {})
    with av.open(output, "w", container_name, options) as container:
        stream: Any = container.add_stream(codec, SAMPLE_RATE, layout="mono")
        async for frame in frames:
            container.mux(stream.encode(frame))
            if output.data:
                yield output.take()
        container.mux(stream.encode(None))
    yield output.take()


async def _flac(frames: AsyncIterable[Any]) -> AsyncIterator[bytes]:
    """Waits for all of the speech, as libsndfile cannot read FLAC whose header has no length."""
    with tempfile.TemporaryFile() as file:
        with av.open(file, "w", "flac") as container:
            stream: Any = container.add_stream("flac", SAMPLE_RATE, layout="mono")
            async for frame in frames:
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        file.seek(0)
        while part := file.read(1 << 16):
            yield part


async def _frames(speech: AsyncIterable[Samples]) -> AsyncIterator[Any]:
    position = 0
    async for samples in speech:
        frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1)[None], "flt", "mono")
        frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
        frame.pts = position
        position += len(samples)
        yield frame


async def _at_speed(frames: AsyncIterable[Any], speed: float) -> AsyncIterator[Any]:
    """Changes the speed and keeps the pitch.

    It chains two `atempo` filters, because one is only good for half to double speed.
    """
    graph = av.filter.Graph()
    source = graph.add_abuffer(
        sample_rate=SAMPLE_RATE, format="flt", layout="mono", time_base=Fraction(1, SAMPLE_RATE)
    )
    stages = [graph.add("atempo", f"{speed**0.5:.6f}") for _ in range(2)]
    graph.link_nodes(source, *stages, graph.add("abuffersink")).configure()

    def through(frame: Any) -> Iterator[Any]:
        graph.push(frame)
        with contextlib.suppress(BlockingIOError, EOFError):
            while True:
                yield graph.pull()

    async for frame in frames:
        for changed in through(frame):
            yield changed
    for changed in through(None):
        yield changed


class _Output:
    """A file that cannot seek, so that FFmpeg never goes back to a header."""

    def __init__(self) -> None:
        self.data = b""

    def write(self, data: bytes) -> int:
        self.data += data
        return len(data)

    def take(self) -> bytes:
        data, self.data = self.data, b""
        return data
