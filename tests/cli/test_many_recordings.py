"""Many recordings to codes and back: in Python, into a folder, and into a data set."""

import itertools
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from antiphon import Codec, InvalidInput
from helpers import ANTIPHON, MOSHI, SPEECH, antiphon, assert_fails, decibels, serve, wait_until

CLIPS = [SPEECH[3000 * n :][: 1920 * length] for n, length in enumerate([20, 3, 11, 1, 7, 15])]
NAMES = ["a.wav", "mon/a.wav", "mon/b.wav"]


@pytest.fixture
def codec(servers):
    with Codec(servers.codec) as client:
        yield client


@pytest.fixture
def command(servers, tmp_path):
    """Runs where `calls` has two-sided recordings."""
    (tmp_path / "calls/mon").mkdir(parents=True)
    for name, clip in zip(NAMES, CLIPS, strict=False):
        soundfile.write(tmp_path / "calls" / name, np.stack([clip, clip[::-1]], 1), 24_000, "FLOAT")
    return lambda *arguments: antiphon(*arguments, "--codec", servers.codec, cwd=tmp_path)


def sides(codec, clip):
    return [codec.encode(side).tolist() for side in (clip, clip[::-1])]


def test_results_come_in_order_and_a_bad_one_stays_in_its_place(codec):
    given = [*CLIPS[:2], "missing.wav", *CLIPS[2:]]
    results = list(codec.encode_many(given, return_exceptions=True))
    assert isinstance(results.pop(2), InvalidInput)
    assert [codes.tolist() for codes in results] == [codec.encode(c).tolist() for c in CLIPS]
    for audio, codes in zip(codec.decode_many(results), results, strict=True):
        assert decibels(audio, codec.decode(codes)) > 60
    strict = codec.encode_many(given)
    assert [len(next(strict)), len(next(strict))] == [20, 3]
    with pytest.raises(InvalidInput, match=r"missing\.wav"):
        next(strict)
    with pytest.raises(InvalidInput, match="for one, call `encode`"):
        list(codec.encode_many("a.wav"))


def test_an_endless_iterable_is_read_a_bounded_way_ahead(codec):
    taken = itertools.count()
    results = codec.encode_many((CLIPS[3] for _ in taken), jobs=2)
    assert len(list(itertools.islice(results, 50))) == 50
    results.close()
    assert next(taken) < 100


def test_all_replicas_work_and_one_may_die(codec, servers):
    with (
        serve(MOSHI, only=["codec"], metrics_port=0) as doomed,
        Codec(f"{doomed.codec},{servers.codec}") as both,
    ):

        def clips():
            yield from CLIPS * 3
            wait_until(lambda: doomed.metric("codec", "streams_total"))
            yield from CLIPS
            doomed.processes["codec"].kill()
            yield from CLIPS

        results = [codes.tolist() for codes in both.encode_many(clips())]
    assert results == [codec.encode(clip).tolist() for clip in CLIPS] * 5


@pytest.mark.parametrize("format", ["codes", "npy"])
def test_a_folder_is_mirrored_both_ways_past_a_bad_file(command, codec, tmp_path, format):
    (tmp_path / "calls/bad.wav").write_bytes(b"no audio")
    encode = "encode", "calls", "--split", "-f", format, "-o", "codes", "--skip-finished"
    assert_fails(command(*encode), "bad.wav")
    assert "Skipping 3 of 3" in command(*encode).stderr
    if format == "npy":
        assert np.load(tmp_path / "codes/mon/b.npy").tolist() == sides(codec, CLIPS[2])
    assert command("decode", "codes", "-o", "audio").returncode == 0
    for name, clip in zip(NAMES, CLIPS, strict=False):
        expected = np.stack([codec.decode(codes) for codes in sides(codec, clip)], 1)
        assert decibels(soundfile.read(tmp_path / "audio" / name)[0], expected.clip(-1, 1)) > 40


def test_one_channel_can_be_chosen_and_an_unknown_extension_cannot(command, codec, tmp_path):
    assert command("encode", "calls/a.wav", "--channel=2", "-o", "a.NPY").returncode == 0
    assert np.load(tmp_path / "a.NPY").tolist() == sides(codec, CLIPS[0])[1]
    assert_fails(command("encode", "calls/a.wav", "-o", "a.pt"), ".codes, .npy, .parquet")


def test_a_data_set_names_its_codec_and_grows(command, codec, tmp_path):
    encode = "encode", "calls", "--split", "-o", "set.parquet", "--skip-finished"
    (tmp_path / "calls/a.wav").rename(tmp_path / "later.wav")
    assert command(*encode).returncode == 0
    (tmp_path / "later.wav").rename(tmp_path / "calls/a.wav")
    assert "Skipping 2 of 3" in command(*encode).stderr
    assert_fails(command(*encode, "--codebooks=1"), "another codec or other options")
    table = pq.read_table(tmp_path / "set.parquet")
    assert table.to_pylist() == [
        {"path": name, "seconds": len(clip) / 24_000, "codes": sides(codec, clip)}
        for name, clip in zip(NAMES, CLIPS, strict=False)
    ]
    assert table.schema.metadata[b"codec_sha256"].decode() == codec.info().codec.sha256


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(command, codec, servers, tmp_path):
    for n in range(60):
        soundfile.write(tmp_path / f"calls/{n:03}.wav", CLIPS[n % 6], 24_000, "FLOAT")
    encode = ["encode", "calls", "--channel=1", "-o", "set.parquet"]
    journal = tmp_path / ".set.parquet.partial"
    slowly = [*ANTIPHON, *encode, "--jobs=1", "--codec", servers.codec]
    with subprocess.Popen(slowly, cwd=tmp_path) as first:
        wait_until(lambda: journal.exists() and journal.stat().st_size > 1000)
        first.kill()
    journal.write_bytes(journal.read_bytes()[:-3])  # as if it died within a row
    assert "Skipping" in command(*encode).stderr and not journal.exists()
    rows = pq.read_table(tmp_path / "set.parquet").to_pylist()
    assert [row["path"] for row in rows] == [*(f"{n:03}.wav" for n in range(60)), *NAMES]
    expected = [[codec.encode(clip).tolist()] for clip in CLIPS]
    assert all(row["codes"] == expected[n % 6] for n, row in enumerate(rows[:60]))
