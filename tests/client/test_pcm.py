"""Every form of `pcm` gives the frames of one clean array."""

import io

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from antiphon import InvalidInput
from antiphon.audio.framing import Framer
from helpers import FRAMES, GREEDY, SPEECH, SPEECH_FILE, decibels, frames_of, tokens_of

PCM16 = np.rint(SPEECH * 32768).astype("<i2")


def in_a_reused_buffer():
    buffer = np.empty(1920, dtype=np.float32)
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


FORMS = {
    "path": lambda: SPEECH_FILE,
    "str": lambda: str(SPEECH_FILE),
    "file object": lambda: io.BytesIO(SPEECH_FILE.read_bytes()),
    "file's bytes": SPEECH_FILE.read_bytes,
    "float64": lambda: SPEECH.astype(np.float64),
    "int16": lambda: PCM16,
    "big-endian int16": lambda: PCM16.astype(">i2"),
    "bytes": PCM16.tobytes,
    "list of floats": SPEECH.tolist,
    "column": lambda: SPEECH[:, None],
    "stereo": lambda: np.stack([SPEECH * 2, SPEECH * 0], axis=1),
    "channels first": lambda: np.stack([SPEECH, SPEECH]),
    "reused buffer": in_a_reused_buffer,
    "mixed pieces": lambda: [PCM16[:5].tobytes(), b"", SPEECH[5:6], SPEECH[:0], PCM16[6:]],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_frames(form):
    assert np.array_equal(frames_of(FORMS[form]()), FRAMES)


@given(
    rate=st.sampled_from([8000, 11_025, 16_000, 22_050, 24_000, 44_100, 48_000, 96_000]),
    cuts=st.lists(st.integers(0, 40_000), max_size=30),
)
def test_bytes_cut_anywhere_at_any_rate_give_the_frames_of_one_array(rate, cuts):
    pieces = np.split(PCM16[:20_000].view(np.uint8), sorted(cuts))
    whole = frames_of(PCM16[:20_000], rate)
    assert np.array_equal(frames_of([piece.tobytes() for piece in pieces], rate), whole)
    assert len(whole) == np.ceil(round(20_000 * 24_000 / rate) / 1920)


@given(
    rate=st.sampled_from([8000, 11_025, 16_000, 22_050, 44_100, 48_000]),
    cuts=st.lists(st.integers(0, 20_000), max_size=30),
)
def test_live_audio_is_held_back_for_under_10_ms_however_it_is_cut(rate, cuts):
    samples, framer, frames = SPEECH[:20_000], Framer(is_live=True), []
    for piece in np.split(samples, sorted(cuts)):
        frames += list(framer.push(piece, rate))
        assert len(frames) >= int((framer.seconds - 0.01) / 0.08)
    assert np.array_equal([*frames, *framer.flush()], frames_of(iter([samples]), rate))


@pytest.mark.parametrize("rate", [8000, 44_100, 16_001])
@pytest.mark.parametrize("source", [list, iter], ids=["stored", "live"])
def test_resampling_keeps_time_and_waveform(rate, source):
    def tone(sample_rate):
        time = np.arange(2 * sample_rate) / sample_rate
        return np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time / 2) ** 2

    assert decibels(frames_of(source([tone(rate)]), rate).ravel()[:48_000], tone(24_000)) > 80


def test_a_conversation_is_the_same_in_small_packets_at_another_rate(servers):
    speech, session = soxr.resample(SPEECH, 24_000, 44_100), servers.session(**GREEDY)
    packets = (speech[start : start + 441] for start in range(0, len(speech), 441))
    whole = tokens_of(session.stream(speech, sample_rate=44_100))
    assert tokens_of(session.stream(packets, sample_rate=44_100)) == whole
    assert len(whole) == len(FRAMES)


@pytest.mark.parametrize(
    ("pcm", "phrase"),
    [
        (np.array([0, np.nan]), "NaN or infinite"),
        (np.array([0, -np.inf]), "NaN or infinite"),
        (PCM16.astype(np.float32), "divide them by 32768"),
        ([FRAMES[0], PCM16.astype(np.float64)], "divide them by 32768"),
        (PCM16.astype(np.int32), "not int32"),
        (FRAMES, r"\[samples, channels\]"),
        (b"abc", "odd number of bytes"),
        ([b"ab", b"c"], "odd number of bytes"),
        (["a.wav", "b.wav"], "not str"),
        (np.zeros(0), "empty"),
        (iter([]), "empty"),
        (None, "not NoneType"),
        ("absent.wav", r"absent\.wav: No such file"),
    ],
)
def test_what_is_not_audio_is_refused(pcm, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        frames_of(pcm)


@pytest.mark.parametrize("rate", [0, -8000, 24, float("nan"), "16000", 10**9])
def test_a_wrong_sample_rate_is_refused(rate):
    with pytest.raises(InvalidInput, match="sample rate"):
        frames_of(SPEECH, rate)
