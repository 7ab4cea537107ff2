"""Makes recordings of the demo's digits, in any format and with the faults that files have."""

import functools
import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

from antiphon.audio.channels import Block, Mixer

RATE = 24_000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# By extension: FFmpeg's format, a codec and a sample rate.
KINDS = {
    "aac": ("adts", "aac", 24_000),
    "ac3": ("ac3", "ac3", 48_000),
    "aiff": ("aiff", "pcm_s16be", 16_000),
    "au": ("au", "pcm_mulaw", 8000),
    "avi": ("avi", "pcm_s16le", 16_000),
    "caf": ("caf", "alac", 24_000),
    "eac3": ("eac3", "eac3", 48_000),
    "flac": ("flac", "flac", 24_000),
    "flv": ("flv", "aac", 24_000),
    "mkv": ("matroska", "flac", 24_000),
    "mov": ("mov", "pcm_s16le", 16_000),
    "mp3": ("mp3", "libmp3lame", 24_000),
    "mp4": ("mp4", "aac", 24_000),
    "mpg": ("mpeg", "mp2", 48_000),
    "nut": ("nut", "pcm_s16le", 16_000),
    "opus": ("ogg", "libopus", 48_000),
    "ts": ("mpegts", "aac", 24_000),
    "tta": ("tta", "tta", 24_000),
    "wav": ("wav", "pcm_s16le", 16_000),
    "webm": ("webm", "libopus", 48_000),
    "wma": ("asf", "wmav2", 44_100),
    "wv": ("wv", "wavpack", 24_000),
}
_PICTURE_CODECS = {"flv": "flv", "mpeg": "mpeg2video", "mpegts": "mpeg2video"}


@functools.cache
def clip(digit):
    """A digit, without the quiet around it."""
    path = Path(__file__).parents[1] / "clips" / f"{digit}.flac"
    samples = soundfile.read(path, dtype="float32")[0]
    loud = np.flatnonzero(abs(samples) > 0.005)
    return samples[loud[0] : loud[-1]]


def spoken(digits, gaps=0.3, tail=0.6):
    """The digits at 24 kHz, each after its gap."""
    pauses = np.broadcast_to(gaps, len(digits))
    parts = [(silence(pause), clip(digit)) for digit, pause in zip(digits, pauses, strict=True)]
    return np.concatenate([*(piece for part in parts for piece in part), silence(tail)])


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def names(digits):
    return [DIGITS[digit] for digit in digits]


def mono_blocks(file):
    """An `AudioFile`'s samples, a block at a time, each with its rate."""
    mixer = Mixer()
    return ((mixer.to_mono(b), b.rate) for b in file.blocks() if isinstance(b, Block))


def stereo(left, right):
    length = max(len(left), len(right))
    return np.stack([np.pad(side, (0, length - len(side))) for side in (left, right)], axis=1)


def encode(kind, *tracks, picture=False, rate=None):
    """A file's bytes. A track is its samples, or a dict of takes by the time that each starts."""
    format, codec, usual_rate = KINDS[kind]
    rate, packets = rate or usual_rate, []
    tracks = [track if isinstance(track, dict) else {0: track} for track in tracks]
    with av.open(file := io.BytesIO(), "w", format) as output:
        if picture:
            video = output.add_stream(_PICTURE_CODECS.get(format, "mpeg4"), 25, width=16, height=16)
            for number in range(25 * (1 + int(min(12, max(tracks[0]))))):
                image = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
                image.pts, image.time_base = number, Fraction(1, 25)
                packets += [(video, image)]
            packets += [(video, None)]
        for takes in tracks:
            layout = "stereo" if next(iter(takes.values())).ndim == 2 else "mono"
            stream = output.add_stream(codec, rate, layout=layout, bit_rate=96_000)
            packets += [(stream, frame) for frame in _frames(takes, rate, layout)]
            packets += [(stream, None)]
        packets = [packet for stream, frame in packets for packet in stream.encode(frame)]
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def _frames(takes, rate, layout):
    for start, samples in takes.items():
        samples = np.atleast_2d(soxr.resample(samples, RATE, rate).T)
        for first in range(0, samples.shape[1], 960):
            data = np.ascontiguousarray(samples[:, first : first + 960])
            frame = av.AudioFrame.from_ndarray(data, "fltp", layout)
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = round(start * rate) + first
            yield frame


class Pipe:
    """Bytes that come a few at a time, and cannot be sought in."""

    def __init__(self, data, at_a_time=777):
        self._file, self._most = io.BytesIO(data), at_a_time

    def read(self, size):
        return self._file.read(min(size, self._most))
