"""Files that are damaged, joined, late, out of phase or of several tracks, read with no model."""

import asyncio
import functools
import io
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from antiphon import InvalidInput
from antiphon.audio.files import AudioFile, lasts_longer_than
from antiphon.audio.source import AudioSource, Recording
from antiphon.audio.timeline import Skip, TimedFrame, Timeline, follow_clock
from helpers import decibels, frames_of
from recordings import KINDS, RATE, Pipe, encode, mono_blocks, silence, spoken, stereo

TAKE, OTHER = spoken([3, 1, 4], 0.6), spoken([9, 8], 0.9)
SECONDS = len(TAKE) / RATE
opened = pytest.mark.parametrize("open_", [io.BytesIO, Pipe])


@dataclass
class Heard:
    onsets: list = field(default_factory=list)  # of the words, on the file's clock
    seconds: float = 0  # that a model would have to hear
    warnings: list = field(default_factory=list)


def listen(audio, **choices):
    heard = Heard()
    source = AudioSource(
        Recording(audio, on_warning=heard.warnings.append, **choices), None, "pcm16"
    )

    async def collect():
        return np.concatenate([frame async for frame in source.frames()])

    loud = np.flatnonzero(abs(asyncio.run(collect())) > 0.08) / RATE
    heard.onsets = [source.timeline.read(t) for t in loud[np.diff(loud, prepend=-1) > 0.45]]
    heard.seconds = source.seconds
    return heard


ONSETS = np.array(listen(TAKE).onsets)


def near(*onsets, within=0.13):
    return pytest.approx(np.concatenate(onsets).tolist(), abs=within)


@functools.cache
def clean(kind, takes=1):
    return encode(kind, np.tile(TAKE, takes))


@opened
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_file_gives_no_warning(kind, open_):
    heard = listen(open_(clean(kind)))
    assert len(ONSETS) == 3
    assert (heard.onsets, heard.warnings) == (near(ONSETS), [])


@pytest.mark.parametrize("kind", ["mp3", "wav", "flac"])
def test_tags_are_not_damage(kind):
    id3v2, id3v1 = b"ID3\4\0\0\0\0\0\x20" + bytes(32), b"TAG" + bytes(125)
    tagged = clean(kind) + id3v2 if kind == "wav" else id3v2 + clean(kind) + id3v1
    heard = listen(io.BytesIO(tagged))
    assert (heard.onsets, heard.warnings) == (near(ONSETS), [])


@opened
@pytest.mark.parametrize(
    "kinds",
    [
        *(
            (kind, kind, kind)
            for kind in ["aiff", "au", "avi", "caf", "flac", "flv", "mkv", "mov", "mp3", "mp4"]
        ),
        *((kind, kind, kind) for kind in ["opus", "ts", "wav", "webm", "wma"]),
        ("wav", "mp3", "opus"),
        ("mp3", "mp4", "flac"),
    ],
    ids="+".join,
)
def test_joined_files_are_all_read_with_one_warning(kinds, open_):
    heard = listen(open_(b"".join(map(clean, kinds))))
    assert heard.onsets == near(ONSETS, ONSETS + SECONDS, ONSETS + 2 * SECONDS, within=0.3)
    (warning,) = heard.warnings
    assert "joined" in warning


@pytest.mark.parametrize("kind", ["aac", "flac", "mp3", "opus", "wav"])
def test_joined_files_may_differ_in_rate_and_channels(kind):
    second = encode(kind, stereo(TAKE, TAKE), rate=12_000)
    heard = listen(io.BytesIO(second + clean(kind) + second))
    assert heard.onsets == near(ONSETS, ONSETS + SECONDS, ONSETS + 2 * SECONDS, within=0.45)


@pytest.mark.parametrize("at_a_time", [1, 5, 4096])
def test_a_join_is_found_however_a_pipe_cuts_it(at_a_time):
    data = encode("opus", TAKE[: RATE * 3 // 2])
    assert len(listen(Pipe(data * 2, at_a_time)).onsets) == 2


@pytest.mark.parametrize("filler", [bytes(600), np.random.default_rng(0).bytes(600)], ids="0?")
@pytest.mark.parametrize("kind", ["aac", "ac3", "flac", "flv", "mkv", "mp3", "mp4", "opus", "ts"])
def test_reading_goes_on_after_a_hole(kind, filler):
    data = bytearray(clean(kind, takes=4))
    data[len(data) // 3 : len(data) // 3 + len(filler)] = filler
    heard = listen(io.BytesIO(data))
    last_take = heard.onsets[-3:]
    if kind in ("aac", "ac3", "mp3"):  # which have no clock to say how much is lost
        assert np.diff(last_take).tolist() == near(np.diff(ONSETS))
    else:
        assert last_take == near(ONSETS + 3 * SECONDS)
    assert len(heard.warnings) == 1 or (not heard.warnings and len(heard.onsets) == 12)


@pytest.mark.parametrize("kind", KINDS)
def test_junk_at_the_end_loses_nothing(kind):
    heard = listen(io.BytesIO(clean(kind) + np.random.default_rng(0).bytes(2000)))
    assert heard.onsets[:3] == near(ONSETS)
    assert len(heard.warnings) == 1 if kind == "mp3" else len(heard.warnings) <= 1


@pytest.mark.parametrize("kind", ["flac", "flv", "mkv", "mp3", "wav", "webm"])
def test_a_file_that_is_cut_off_says_so(kind):
    heard = listen(io.BytesIO(clean(kind)[: len(clean(kind)) * 6 // 10]))
    assert heard.onsets[:1] == near(ONSETS[:1])
    (warning,) = heard.warnings
    assert "cut off" in warning


@opened
def test_a_wav_is_read_beyond_a_length_that_its_recorder_never_corrected(open_):
    data = bytearray(clean("wav"))
    length = data.index(b"data") + 4
    data[length : length + 4] = (4000).to_bytes(4, "little")
    assert listen(open_(bytes(data))).onsets == near(ONSETS)
    with_chunk = clean("wav") + b"LIST" + (50_000).to_bytes(4, "little") + bytes(50_000)
    assert listen(open_(with_chunk)).seconds == pytest.approx(SECONDS, abs=0.01)


@settings(max_examples=60)
@example("ts", [(0.69337860496205, b"B")])  # which names a stream that the header lacks
@given(st.sampled_from(list(KINDS)), st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=9))))
def test_any_damage_gives_audio_or_a_clear_error(kind, wounds):
    data, warnings = bytearray(clean(kind)), []
    for place, filler in wounds:
        start = int(place**3 * len(data))  # mostly in the header
        data[start : start + len(filler)] = filler
    try:
        with AudioFile(io.BytesIO(data), on_warning=warnings.append) as file:
            assert all(abs(samples).max() <= 8 for samples, _ in mono_blocks(file))
    except InvalidInput as error:
        assert "the audio stream" in str(error) or "sample rate" in str(error)
    assert sum("damaged" in warning for warning in warnings) <= 1


def test_a_flood_of_false_starts_is_given_up_on():
    tiny = encode("wav", silence(0.001))
    assert listen(io.BytesIO(clean("wav") + tiny * 50_000)).seconds < SECONDS + 0.2
    assert listen(io.BytesIO(clean("wav") + b"ID3\4\0\0\0\0\0\0" * 5000)).onsets == near(ONSETS)


@pytest.mark.parametrize(
    ("kind", "late"),
    [("flv", 11), ("mkv", 1.5), ("mov", 1.5), ("mp4", 11), ("mpg", 11), ("ts", 11)],
)
def test_sound_that_starts_late_keeps_to_the_picture(kind, late):
    data = encode(kind, {late: TAKE}, picture=True)
    for heard in (listen(io.BytesIO(data)), listen(Pipe(data))):
        assert (heard.onsets, heard.warnings) == (near(ONSETS + late), [])
        assert heard.seconds < SECONDS + 3.2


def test_a_broadcast_starts_at_zero_whatever_its_first_timestamp():
    assert listen(io.BytesIO(encode("ts", {5000: TAKE}))).onsets == near(ONSETS)


@pytest.mark.parametrize(
    ("kind", "gap"),
    [("mkv", 0.25), ("mkv", 2), ("mkv", 36_000), ("flv", 2), ("mp4", 5), ("ts", 600), ("webm", 5)],
)
def test_a_gap_moves_the_clock_and_costs_little(kind, gap):
    data = encode(kind, {0: TAKE, SECONDS + gap: TAKE})
    for heard in (listen(io.BytesIO(data)), listen(Pipe(data))):
        assert (heard.onsets, heard.warnings) == (near(ONSETS, ONSETS + SECONDS + gap), [])
        assert heard.seconds < 2 * SECONDS + 3.2


def clock_of(times):
    """The time that each of some 20 ms frames is given, and how often the clock started again."""
    frame, restarts = SimpleNamespace(samples=480, sample_rate=RATE), []
    timeline, place, given = Timeline(), 0, []
    for item in follow_clock((TimedFrame(frame, t) for t in times), lambda: restarts.append(1)):
        if isinstance(item, Skip):
            timeline.skip(place, item.seconds)
        elif item is frame:
            given.append(timeline.read(place))
            place += 0.02
        else:
            place += item.seconds
    return np.array(given), len(restarts)


@pytest.mark.parametrize("speed", [0.99, 1.01])
def test_a_recorders_drift_is_followed(speed):
    given, restarts = clock_of(times := np.arange(10_000) * 0.02 * speed)
    assert abs(given - times).max() < 0.12
    assert (np.diff(given).min() >= 0, restarts) == (True, 0)


@pytest.mark.parametrize("error", [-900, 900])
def test_a_few_wrong_timestamps_move_nothing(error):
    wrong = (right := np.arange(200) * 0.02).copy()
    wrong[50:55] += error
    assert clock_of(wrong)[0] == pytest.approx(right)


@pytest.mark.parametrize("kind", ["flac", "mp4", "opus", "wav"])
def test_a_file_whose_channels_cancel_is_heard(kind):
    assert listen(io.BytesIO(encode(kind, stereo(TAKE, -TAKE)))).onsets == near(ONSETS)


@pytest.mark.parametrize(
    "gains", [(1, -1), (-1, 0.6), (1, -1, 0, 0, 0, 0), (1, 1, -1, -1), (0, 1, -1)]
)
def test_channels_that_cancel_are_turned_over(gains):
    noise = np.random.default_rng(0).normal(0, 1e-4, (len(TAKE), len(gains)))
    mixed = frames_of(TAKE[:, None] * gains + noise).ravel()[: len(TAKE)]
    level = mixed @ TAKE / (TAKE @ TAKE)
    assert abs(level) > 0.6 * np.abs(gains).mean()
    assert decibels(mixed, level * TAKE) > 30


def test_channels_may_begin_to_cancel_at_any_time():
    audio = np.concatenate([stereo(TAKE, TAKE), stereo(TAKE, -TAKE), stereo(TAKE, TAKE)])
    assert decibels(frames_of(audio).ravel()[: len(audio)], audio[:, 0]) > 30


def test_two_people_who_talk_at_once_are_averaged():
    audio = stereo(TAKE, OTHER)
    assert decibels(frames_of(audio).ravel()[: len(audio)], audio.mean(axis=1)) > 30


@settings(max_examples=20)
@given(st.sets(st.integers(1, 2000), max_size=8))
def test_the_mix_does_not_depend_on_the_blocks(cuts):
    audio = stereo(TAKE, -0.5 * TAKE + np.resize(OTHER, len(TAKE)))[10_000:60_000]
    pieces = np.split(audio, [21 * cut for cut in sorted(cuts)])
    np.testing.assert_allclose(frames_of(iter(pieces)), frames_of(audio), atol=1e-6)


@pytest.mark.parametrize("form", [np.copy, np.transpose, lambda audio: encode("flac", audio)])
def test_a_channel_can_be_chosen(form):
    audio = form(stereo(TAKE, OTHER))
    assert listen(audio, channel=1).onsets == near(ONSETS)
    assert listen(audio, channel=2).onsets == near(listen(OTHER).onsets)
    with pytest.raises(InvalidInput, match="no channel 3; it has only 2"):
        listen(audio, channel=3)


@opened
@pytest.mark.parametrize("kind", ["mkv", "mp4", "opus", "ts"])
def test_a_track_that_is_left_out_is_mentioned_unless_one_is_chosen(kind, open_):
    data = encode(kind, TAKE, OTHER)
    first, second = listen(open_(data)), listen(open_(data), track=2)
    assert first.onsets == near(ONSETS)
    assert first.warnings == [
        "the audio stream has 2 audio tracks; using track 1 and leaving out track 2"
    ]
    assert (second.onsets, second.warnings) == (near(listen(OTHER).onsets), [])
    with pytest.raises(InvalidInput, match=r"no audio track 3 .*; it has tracks 1, 2"):
        listen(open_(data), track=3)


@pytest.mark.parametrize(
    "choice", [{"track": 0}, {"channel": 0}, {"channel": "left"}, {"track": 2}]
)
def test_a_choice_that_makes_no_sense_is_refused(choice):
    with pytest.raises(InvalidInput, match=next(iter(choice))):
        listen(TAKE, **choice)


def test_warnings_are_logged_by_default(caplog):
    frames_of(clean("wav") * 2)
    assert ["joined" in message for message in caplog.messages] == [True]


def test_a_telephone_systems_headerless_file_goes_by_its_name(tmp_path):
    (path := tmp_path / "message.ulaw").write_bytes(clean("au")[32:])
    with pytest.raises(InvalidInput, match="read at 8 kHz"):
        AudioSource(path, 16_000, "mulaw")
    assert listen(path).onsets == near(ONSETS)


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{}'\n",
        "[playlist]\nFile1={}\n",
    ],
)
@pytest.mark.parametrize("suffix", ["m3u8", "ffconcat", "wav"])
def test_a_playlist_is_refused(tmp_path, text, suffix):
    (sound := tmp_path / "sound.ts").write_bytes(clean("ts"))
    (path := tmp_path / f"list.{suffix}").write_text(text.format(sound))
    with pytest.raises(InvalidInput, match="is not audio"):
        listen(path)


def test_a_length_is_measured_and_not_read_from_the_header():
    def is_longer(data, seconds):
        (file := io.BytesIO(b"abc" + data)).seek(3)
        answer = asyncio.run(lasts_longer_than(file, seconds))
        assert file.tell() == 3
        return answer

    def claiming(samples):
        data = bytearray(minute.getvalue())
        data[22:26] = samples.to_bytes(4)
        return bytes(data)

    soundfile.write(minute := io.BytesIO(), np.zeros(60 * 8000), 8000, format="FLAC")
    assert is_longer(claiming(8000), 59)
    assert not is_longer(claiming(2**31), 61)
    assert is_longer(claiming(60 * 8000) * 2, 119)
    assert not is_longer(encode("mkv", {0: TAKE, 36_000: TAKE}), 2 * SECONDS + 4)
    assert is_longer(encode("mkv", {10 * n: TAKE[:2304] for n in range(20)}), 50)
