"""`antiphon transcribe` on folders, and on recordings as people have them."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon import InvalidInput
from antiphon_cli.batch.index import INDEX_NAME
from antiphon_cli.batch.inputs import find_inputs
from antiphon_cli.batch.outputs import Kind, plan_outputs
from helpers import antiphon, assert_fails
from recordings import encode, names, spoken, stereo


@pytest.fixture
def transcribe(running, tmp_path):
    def run(*arguments):
        return antiphon("transcribe", *arguments, *running("demo-stt").flags, cwd=tmp_path)

    return run


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def texts_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_text().strip() for p in folder.rglob("*.txt")}


def test_a_folder_is_mirrored_and_what_is_finished_can_be_skipped(transcribe, tmp_path):
    calls, out = tmp_path / "calls", tmp_path / "calls" / "out"
    for digit, name in enumerate(
        ["mon/call.wav", "tue/call.wav", "tue/late/memo", ".hidden/a.wav"]
    ):
        save(calls / name, encode("wav", spoken([digit])))
    for name in ("README.md", "mon/._call.wav", "mon/list.m3u", "tue/broken.mp3"):
        save(calls / name, b"#EXTM3U\ncall.wav\n")
    assert_fails(transcribe("calls", "-o", out), "broken.mp3 is not audio")
    expected = {"mon/call.txt": "zero", "tue/call.txt": "one", "tue/late/memo.txt": "two"}
    assert texts_in(out) == expected

    (out / "mon" / "call.txt").write_text("corrected")
    (out / "tue" / "late" / "memo.txt").unlink()
    save(calls / "tue" / "call.wav", encode("wav", spoken([5, 6])))
    save(calls / "tue" / "broken.mp3", encode("mp3", spoken([7])))
    result = transcribe(calls, "-o", out, "--skip-finished")
    assert (result.returncode, result.stderr) == (0, "Skipping 1 of 4: already transcribed.\n")
    changes = {"mon/call.txt": "corrected", "tue/call.txt": "five six", "tue/broken.txt": "seven"}
    assert texts_in(out) == expected | changes


def test_a_second_run_does_not_replace_another_recordings_transcript(transcribe, tmp_path):
    for digit, day in enumerate(["mon", "tue"]):
        save(tmp_path / day / "call.wav", encode("wav", spoken([digit])))
        result = transcribe(f"{day}/call.wav", "-o", "out/")
    assert (
        "warning: out/call.txt is taken, so tue/call.wav goes to out/tue/call.txt" in result.stderr
    )
    assert texts_in(tmp_path / "out") == {"call.txt": "zero", "tue/call.txt": "one"}
    assert_fails(transcribe("tue/call.wav", "-o", "out/call.txt"), "transcript of", "mon/call.wav")


def test_faults_give_one_warning_each_and_no_failure(transcribe, tmp_path):
    take, other = spoken([3, 1]), spoken([9])
    save(tmp_path / "in" / "inverted.flac", encode("flac", stereo(take, -take)))
    save(tmp_path / "in" / "joined.mp3", encode("mp3", take) * 2)
    save(tmp_path / "in" / "late.mp4", encode("mp4", {3: take}, picture=True))
    save(tmp_path / "in" / "tracks.mkv", encode("mkv", take, other))
    result = transcribe("in", "--json")
    documents = [json.loads(line) for line in result.stdout.splitlines()]
    assert [d["text"] for d in documents] == [
        "three one",
        "three one three one",
        *["three one"] * 2,
    ]
    assert documents[2]["words"][0]["start"] == pytest.approx(3.3, abs=0.2)
    warnings = sorted(line.split()[2] for line in result.stderr.splitlines() if "warning: " in line)
    assert (result.returncode, warnings) == (0, ["in/joined.mp3", "in/tracks.mkv"])


def test_tracks_and_channels_can_be_chosen_or_split(transcribe, tmp_path):
    save(
        tmp_path / "a.mkv", encode("mkv", spoken([0]), stereo(spoken([3, 1]), spoken([9, 8], 0.5)))
    )
    assert transcribe("a.mkv", "--track", 2, "--channel", 2).stdout == "nine eight\n"
    result = transcribe("a.mkv", "--track", 2, "--speakers", "Agent, Caller")
    assert (result.stdout, result.stderr) == ("Agent: three one\nCaller: nine eight\n", "")
    assert_fails(transcribe("a.mkv", "--track", 3), "no audio track 3")
    assert_fails(transcribe("a.mkv", "--split", "--channel", 1), "not both")


def test_a_rule_for_turns_is_refused_when_turns_are_off(transcribe):
    assert_fails(transcribe("a.flac", "--no-turns", "--turn-hold", 1), "--no-turns or --turn-hold")


def test_parallel_gives_the_same_words(transcribe, tmp_path):
    save(tmp_path / "long.flac", encode("flac", spoken(digits := list(range(10)) * 3)))
    assert transcribe("long.flac", "--parallel").stdout.split() == names(digits)


def planned(*arguments, options="", write=True):
    """Each input's output in `out`, which is written unless told otherwise."""
    inputs = find_inputs(list(map(str, arguments)), Path.is_file, pytest.fail)
    kind = Kind("transcript", ".srt", [".srt"])
    plan = {one.name: to for one, to in plan_outputs(inputs, "out", kind, True, options)}
    for name, output in plan.items() if write else ():
        with output.open("weights") as file:
            file.write(name.encode(errors="surrogateescape"))
    return plan


def paths(plan):
    return {name: output.path.relative_to("out").as_posix() for name, output in plan.items()}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mon/call.wav", "tue/call.wav", "tue/call.mp3", "tue/other.wav"):
        save(Path(name), b"audio")


def test_names_do_not_depend_on_the_order_of_the_arguments(here):
    expected = {
        "mon/call.wav": "mon/call.srt",
        "tue/call.wav": "tue/call.srt",
        "tue/call.mp3": "call.mp3.srt",
        "tue/other.wav": "other.srt",
    }
    for arguments in itertools.permutations(expected):
        assert paths(planned(*arguments, write=False)) == expected


def test_a_recording_keeps_its_name_however_it_is_given(here):
    planned("mon/call.wav", "tue/call.wav")
    for argument in ("tue/call.wav", "mon/../tue/call.wav", Path("tue/call.wav").resolve()):
        (output,) = planned(argument, "tue/call.wav").values()
        assert (output.path, output.is_finished("weights")) == (Path("out/tue/call.srt"), True)
    assert not planned("tue/call.wav", options="split")["tue/call.wav"].is_finished("weights")


def test_several_folders_keep_their_names(here):
    names = ["mon/call.srt", "tue/call.mp3.srt", "tue/call.wav.srt", "tue/other.srt"]
    assert sorted(paths(planned("tue/", "mon")).values()) == names


def test_a_file_of_unknown_origin_is_kept_and_a_deleted_one_frees_its_name(here):
    save(Path("out/call.srt"), b"edited by hand")
    assert paths(planned("mon")) == {"mon/call.wav": "call.wav.srt"}
    for path in Path("out").glob("*.srt"):
        path.unlink()
    assert paths(planned("tue/call.wav")) == {"tue/call.wav": "call.srt"}


def test_each_pipe_is_a_new_recording(here):
    assert [paths(planned("-"))["-"] for _ in range(2)] == ["stdin.srt", "stdin.2.srt"]


def test_a_run_that_was_overtaken_does_not_replace_the_others_transcript(here):
    (slow,) = planned("mon/call.wav", write=False).values()
    planned("tue/call.wav")
    with pytest.raises(InvalidInput, match="another run"), slow.open("weights"):
        pass
    assert slow.path.read_text() == "tue/call.wav"


def test_a_broken_index_loses_no_transcript_and_a_newer_one_is_refused(here):
    planned("mon/call.wav")
    (index := Path("out", INDEX_NAME)).write_bytes(b'{"version": 1, "transcr\xff\n[]\n')
    assert paths(planned("tue/call.wav")) == {"tue/call.wav": "call.wav.srt"}
    index.write_text('{"version": 2}\n')
    with pytest.raises(InvalidInput, match="newer Antiphon"):
        planned("tue/call.wav")


RIVALS = [
    f"{f}/{n}" for f in ("a", "A", "b/a") for n in ("x", "x.wav", "X.wav", "x.mp3", "x.wav.wav")
]


@settings(max_examples=40)
@given(st.lists(st.sets(st.sampled_from([*RIVALS, "a", "b"]), min_size=1, max_size=6), max_size=4))
def test_no_series_of_runs_replaces_another_recordings_transcript(tmp_path_factory, runs):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("runs"))
        for name in RIVALS:
            save(Path(name), b"audio")
        owners = {}
        for arguments in runs:
            for name, path in paths(planned(*sorted(arguments))).items():
                assert owners.setdefault(path.casefold(), name) == name
