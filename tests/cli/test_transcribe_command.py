"""`antiphon transcribe`, as a process."""

import json
import os
import shutil
import signal
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
import soundfile

import forking
from antiphon_cli.batch import progress
from helpers import ANTIPHON, ROOT, SPEECH, SPEECH_FILE, antiphon, assert_fails, wait_until


@pytest.fixture
def words(stt):
    return [asdict(word) for word in stt.session().transcribe(SPEECH, turns=False)]


def test_more_files_than_slots_and_bad_ones_among_them(stt, words, tmp_path):
    good = [shutil.copy(SPEECH_FILE, tmp_path / f"{number}.wav") for number in range(11)]
    (tmp_path / "notes.wav").write_text("not audio")
    soundfile.write(tmp_path / "late.wav", np.append(SPEECH, np.nan), 24_000, "FLOAT")
    inputs = [tmp_path / "notes.wav", *good[:5], tmp_path / "late.wav", "absent.wav", *good[5:]]
    result = antiphon("transcribe", *inputs, "--json", *stt.flags)
    documents = [json.loads(line) for line in result.stdout.splitlines()]
    assert [document["file"] for document in documents] == list(map(str, good))
    assert all(document["words"] == words for document in documents)
    assert result.returncode == 1
    assert result.stderr.count("antiphon: error:") == 3
    for phrase in ("notes.wav is not audio", "late.wav has NaN", "absent.wav: No such file"):
        assert phrase in result.stderr


def test_files_run_together(stt, tmp_path):
    pipes = [tmp_path / name for name in "abc"]
    for pipe in pipes:
        os.mkfifo(pipe)
    command = [*ANTIPHON, "transcribe", *pipes, *stt.flags]
    with forking.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: stt.taken_slots() == [3, 3, 0])
        for pipe in reversed(pipes):
            pipe.write_bytes(SPEECH_FILE.read_bytes())
        headings = [line for line in process.stdout if line.startswith("==> ")]
    assert headings == [f"==> {pipe} <==\n" for pipe in pipes]


def test_each_input_gets_its_own_file_in_a_folder(stt, tmp_path):
    inputs = [tmp_path / name for name in ("x/call.wav", "y/call.wav", "call.mp3", "été.wav")]
    for path in inputs:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(SPEECH_FILE, path)
    result = antiphon("transcribe", *inputs, "-f", "srt", "-o", tmp_path / "out", *stt.flags)
    assert (result.returncode, result.stdout) == (0, "")
    written = sorted((tmp_path / "out").rglob("*.srt"))
    names = ["call.mp3.srt", "x/call.srt", "y/call.srt", "été.srt"]
    assert written == [tmp_path / "out" / name for name in names]
    assert all(path.read_text().startswith("1\n00:00:0") for path in written)


def test_the_outputs_extension_chooses_the_format(stt, tmp_path):
    antiphon("transcribe", SPEECH_FILE, "-o", tmp_path / "a.VTT", *stt.flags)
    assert (tmp_path / "a.VTT").read_text().startswith("WEBVTT\n\n1\n")


def test_a_pipe(stt, words):
    result = antiphon(
        "transcribe", "--json", *stt.flags, input=SPEECH_FILE.read_bytes(), text=False
    )
    assert json.loads(result.stdout)["words"] == words
    assert_fails(antiphon("transcribe", *stt.flags), "standard input is empty")


def test_the_microphone_is_followed_until_ctrl_c(stt, words):
    stand_in = {
        "PYTHONPATH": ROOT / "tests" / "support" / "stand_ins",
        "STAND_IN_MICROPHONE": SPEECH_FILE,
    }
    with subprocess.Popen(
        [*ANTIPHON, "transcribe", "mic", "-f", "jsonl", "--no-turns", *stt.flags],
        env=os.environ | {name: str(path) for name, path in stand_in.items()},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert first == {"file": "mic", "type": "word", **words[0]}
    assert process.returncode == 130


def test_the_turn_flags_reach_the_rule(stt):
    def turn_ends(*flags):
        result = antiphon("transcribe", SPEECH_FILE, "--json", *flags, *stt.flags)
        return json.loads(result.stdout)["turn_ends"]

    assert len(turn_ends("--turn-threshold", 0, "--turn-head", 0)) == 1
    assert turn_ends("--turn-threshold", 0, "--turn-hold", 60) == []


def test_what_would_fail_every_file_is_said_once(servers, stt_with_prefix):
    files, flags = [SPEECH_FILE] * 3, stt_with_prefix.flags
    assert_fails(antiphon("transcribe", *files, "--turns", *flags), "no pause heads")
    assert_fails(antiphon("transcribe", *files, "-f", "srt", *flags), "--output FOLDER")
    assert_fails(antiphon("transcribe", *files, *servers.flags), "not a speech-to-text model")
    assert_fails(antiphon("transcribe", SPEECH_FILE, "-o", SPEECH_FILE, *flags), "overwrite")
    assert_fails(antiphon("talk", SPEECH_FILE, *flags), "antiphon transcribe")


def test_progress_adds_up_the_files(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    bar = progress.AudioProgress("Transcribing", [100, 300])
    first, second = bar.tracker(), bar.tracker()
    for report, seconds in ((first, 50), (second, 200), (first, 100)):
        report(seconds)
    bar._bar.refresh()
    bar.close()
    assert "Transcribing:  75%" in capsys.readouterr().err
