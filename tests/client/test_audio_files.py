"""Audio as people save it."""

import io
import itertools
import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
import soxr

from antiphon import InvalidInput
from antiphon.audio.containers import is_file
from antiphon.audio.encoding import encode_samples
from antiphon.audio.files import AudioFile
from helpers import FRAMES, SPEECH, SPEECH_FILE, decibels, frames_of
from recordings import KINDS, encode, mono_blocks, spoken


def band_limited(samples):
    """What survives a telephone line, which every format here can hold."""
    return soxr.resample(soxr.resample(np.ravel(samples), 24_000, 6000), 6000, 24_000)


def assert_is_speech(frames, floor):
    assert 0 <= len(frames) - len(FRAMES) <= 1  # lossy codecs pad the end
    assert decibels(band_limited(frames[: len(FRAMES)]), band_limited(FRAMES)) > floor


def saved(container, subtype, rate=24_000, channels=1):
    samples = soxr.resample(SPEECH, 24_000, rate)[:, None]
    gains = np.linspace(0.9, 1.1, channels) if channels > 1 else 1
    soundfile.write(file := io.BytesIO(), samples * gains, rate, subtype, format=container)
    return file.getvalue()


def encoded(container, codec, rate=48_000):
    samples = soxr.resample(SPEECH, 24_000, rate)
    frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), "fltp", "stereo")
    frame.sample_rate, frame.pts = rate, 0
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, bit_rate=192_000)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def with_lengths(length):
    data = bytearray(SPEECH_FILE.read_bytes())
    for offset in (4, data.index(b"data") + 4):
        struct.pack_into("<I", data, offset, length)
    return bytes(data)


FILES = {
    "wav 8-bit": (lambda: saved("WAV", "PCM_U8"), 22),
    "wav 24-bit stereo": (lambda: saved("WAV", "PCM_24", 44_100, 2), 60),
    "wav 32-bit 5.1": (lambda: saved("WAVEX", "PCM_32", 48_000, 6), 60),
    "wav float, 16 channels": (lambda: saved("WAV", "FLOAT", 96_000, 16), 60),
    "wav double": (lambda: saved("WAV", "DOUBLE", 11_025), 60),
    "wav mu-law": (lambda: saved("WAV", "ULAW", 8000), 30),
    "wav A-law": (lambda: saved("WAV", "ALAW", 8000), 30),
    "wav ADPCM": (lambda: saved("WAV", "IMA_ADPCM"), 20),
    "wav of length 0": (lambda: with_lengths(0), 60),
    "wav of length -1": (lambda: with_lengths(0xFFFFFFFF), 60),
    "wav of length 2G": (lambda: with_lengths(0x7FFFF000), 60),
    "rf64": (lambda: saved("RF64", "PCM_16", 16_000), 60),
    "aiff": (lambda: saved("AIFF", "PCM_16", 22_050, 2), 60),
    "flac": (lambda: saved("FLAC", "PCM_24", 32_000, 8), 60),
    "mp3": (lambda: encoded("mp3", "libmp3lame", 44_100), 20),
    "vorbis": (lambda: saved("OGG", "VORBIS", 48_000), 15),
    "opus": (lambda: encoded("ogg", "libopus"), 15),
    "m4a": (lambda: encoded("ipod", "aac", 44_100), 15),
    "webm": (lambda: encoded("webm", "libopus"), 15),
}


def piped(data, close=True):
    reader, writer = os.pipe()

    def write():
        with os.fdopen(writer, "wb", closefd=close) as file:
            file.write(data)

    threading.Thread(target=write, daemon=True).start()
    return os.fdopen(reader, "rb"), writer


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_read_by_its_content(tmp_path, kind):
    make, floor = FILES[kind]
    (path := tmp_path / "appel 録音: n°1.MP3").write_bytes(make())
    assert_is_speech(frames_of(path), floor)


@pytest.mark.parametrize("kind", FILES)
def test_a_pipe_is_read_like_a_file(kind):
    make, floor = FILES[kind]
    with piped(make())[0] as pipe:
        assert_is_speech(frames_of(pipe), floor)


def test_a_live_wav_pipe_gives_audio_before_it_ends():
    pipe, writer = piped(with_lengths(0xFFFFFFFF)[: 44 + 24_000], close=False)  # half a second

    def read():
        with AudioFile(pipe) as file:
            samples = itertools.chain.from_iterable(block for block, _ in mono_blocks(file))
            return list(itertools.islice(samples, 12_000))

    with pipe, ThreadPoolExecutor(1) as pool:
        try:
            assert pool.submit(read).result(timeout=20) == SPEECH[:12_000].tolist()
        finally:
            os.close(writer)


@pytest.mark.parametrize(
    ("encoding", "subtype"), [("pcm16", "PCM_16"), ("mulaw", "ULAW"), ("alaw", "ALAW")]
)
def test_telephone_audio_in_20_ms_packets_equals_its_file(encoding, subtype):
    data, size = saved("RAW", subtype, 8000), 320 if encoding == "pcm16" else 160
    packets = (data[start : start + size] for start in range(0, len(data), size))
    live, file = frames_of(packets, 8000, encoding), saved("WAV", subtype, 8000)
    samples, _ = soundfile.read(io.BytesIO(file), dtype="float32")
    assert np.array_equal(live, frames_of(iter([samples]), 8000))
    # A stored recording goes through a longer filter, which would delay a caller.
    assert np.linalg.norm(live - frames_of(file)) < 10 ** (-70 / 20) * np.linalg.norm(live)


def test_a_recording_that_was_cut_off_gives_what_it_has():
    frames = frames_of(SPEECH_FILE.read_bytes()[: 44 + 20 * 3840 + 1])
    assert np.array_equal(frames, FRAMES[:20])


def float_wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 24_000, "FLOAT", format="WAV")
    return file.getvalue()


def video_only():
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        stream = output.add_stream("mpeg4", 25, width=16, height=16)
        output.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"<html>404 Not Found</html>\n" * 50, "is not audio"),
        (lambda: np.random.default_rng(0).bytes(100_000), "is not audio"),
        (lambda: SPEECH_FILE.read_bytes()[:30], "is not audio"),
        (lambda: SPEECH_FILE.read_bytes()[:44], "holds no audio samples"),
        (video_only, "has no audio track"),
        (lambda: float_wav(SPEECH * 32768), "has float samples up to"),
        (lambda: float_wav(SPEECH * np.nan), "has NaN"),
        (lambda: f"ffconcat version 1.0\nfile {SPEECH_FILE.name}\n".encode(), "is not audio"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, make, cause):
    (tmp_path / SPEECH_FILE.name).symlink_to(SPEECH_FILE)
    (path := tmp_path / "déjà.wav").write_bytes(make())
    with pytest.raises(InvalidInput, match=f"déjà.wav {cause}"):
        frames_of(path)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="Is a directory"):
        frames_of(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_files_bytes_are_never_taken_for_samples(kind):
    data = encode(kind, spoken([3, 1]))
    if data.startswith(b"ID3"):
        data = data[data.index(b"\xff\xf3") :]
    assert np.array_equal(frames_of(data), frames_of(io.BytesIO(data)))
    with pytest.raises(InvalidInput, match="an audio file's bytes"):
        frames_of(iter([data]))


@pytest.mark.parametrize("start", [b"\xff\xfb\x90\0", b"\xff\xf1\x50\x80", b"\x0b\x77", b"G@"])
@pytest.mark.parametrize("encoding", ["pcm16", "mulaw", "alaw"])
def test_samples_that_start_as_a_file_would_are_still_samples(start, encoding):
    for digit in range(10):
        assert not is_file(start + encode_samples(spoken([digit], digit % 2), encoding))
