"""The client commands, as processes."""

import io
import json
import os
import subprocess

import numpy as np
import pytest
import soundfile
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import forking
from antiphon_cli.io.terminal import printable
from helpers import (
    ANTIPHON,
    CASES,
    EXPECTED,
    FRAMES,
    MOSHI,
    ROOT,
    SPEECH_FILE,
    antiphon,
    assert_fails,
    decibels,
    free_port,
)

GREEDY = ["--temperature", "0", "--text-temperature", "0"]
CODEC_CASE = load_file(MOSHI / "expected-codec.safetensors")


def text_tokens(output):
    return [json.loads(line)["text_token"] for line in output.splitlines()]


def assert_is_reply(file):
    audio, rate = soundfile.read(file)
    assert rate == 24_000
    assert decibels(audio, EXPECTED["output_pcm"]) > 60


def test_talk_from_a_file_to_a_file(servers, tmp_path):
    reply = tmp_path / "réponse.WAV"
    result = antiphon("talk", SPEECH_FILE, "-o", reply, *GREEDY, *servers.flags)
    assert (result.returncode, result.stderr) == (0, "")
    chunks = servers.session(temperature=0, text_temperature=0).stream(SPEECH_FILE)
    assert result.stdout == printable("".join(chunk.text for chunk in chunks)) + "\n"
    assert_is_reply(reply)
    assert list(tmp_path.iterdir()) == [reply]


def test_talk_from_a_pipe_to_a_pipe(servers):
    flags = ["-o", "-", "--json", *GREEDY, *servers.flags]
    result = antiphon("talk", *flags, input=SPEECH_FILE.read_bytes(), text=False)
    assert text_tokens(result.stderr) == EXPECTED["text_tokens"].tolist()
    assert_is_reply(io.BytesIO(result.stdout))


def test_talk_answers_a_live_pipe_frame_by_frame(servers):
    command = [*ANTIPHON, "talk", "-", "--raw", "pcm16", "--json", *GREEDY, *servers.flags]
    with forking.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for frame, token in zip(FRAMES, EXPECTED["text_tokens"], strict=True):
            process.stdin.write(np.rint(frame * 32768).astype("<i2").tobytes())
            process.stdin.flush()
            assert text_tokens(process.stdout.readline()) == [token]
    assert process.returncode == 0


def test_talk_through_the_microphone_and_speaker(servers, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "stand_ins")}
    command = ["talk", "mic", "--max-frames", len(FRAMES), *GREEDY, *servers.flags]
    assert_fails(antiphon(*command, env=environment), "cannot use the microphone")
    played = tmp_path / "played"
    environment |= {"STAND_IN_MICROPHONE": str(SPEECH_FILE), "STAND_IN_SPEAKER": str(played)}
    assert antiphon(*command, env=environment).returncode == 0
    assert decibels(np.fromfile(played, np.float32), EXPECTED["output_pcm"]) > 60


def test_a_failed_talk_leaves_an_existing_output_alone(servers, tmp_path):
    (reply := tmp_path / "reply.wav").write_text("precious")
    nobody = ["--codec", servers.codec, "--lm", f"127.0.0.1:{free_port()}"]
    assert_fails(antiphon("talk", SPEECH_FILE, "-o", reply, *nobody), "cannot reach the LM")
    assert_fails(antiphon("talk", "absent.wav", "-o", reply, *servers.flags), "absent.wav")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["-o", "reply.txt"], "must end in .wav"),
        (["-o", "absent/reply.wav"], "cannot write absent/reply.wav"),
        (["--sample-rate", 8000], "goes with --raw"),
        (["--top-k", -1], "top_k"),
    ],
)
def test_talk_refuses_wrong_flags(servers, flags, phrase):
    assert_fails(antiphon("talk", SPEECH_FILE, *flags, *servers.flags), phrase)


def test_encode_then_decode(servers, tmp_path):
    codes, codec = tmp_path / "speech.codes", ["--codec", servers.codec]
    result = antiphon("encode", SPEECH_FILE, "-o", codes, "--codebooks", 32, "--json", *codec)
    assert json.loads(result.stdout)["codes"] == CODEC_CASE["codes"].tolist()
    result = antiphon("decode", codes, "-o", tmp_path / "speech.flac", "--json", *codec)
    assert json.loads(result.stdout)["frames"] == len(FRAMES)
    assert decibels(soundfile.read(tmp_path / "speech.flac")[0], CODEC_CASE["pcm"]) > 60


def test_encode_prints_codes_when_given_no_output(servers):
    printed = antiphon("encode", SPEECH_FILE, "--codec", servers.codec).stdout
    assert np.array_equal(np.loadtxt(io.StringIO(printed)), EXPECTED["input_codes"])


def test_codes_stored_in_format_1_still_decode(tmp_path):
    antiphon("decode", CASES / "version-1.codes", "-o", tmp_path / "out.wav", "--model", MOSHI)
    assert decibels(soundfile.read(tmp_path / "out.wav")[0], CODEC_CASE["pcm"]) > 60


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"version": "99"}, "upgrade Antiphon"),
        ({"format": "other"}, "not a file of codes"),
        ({"codec_sha256": "0" * 64}, "the codec does not match"),
    ],
)
def test_decode_refuses_codes_that_it_would_misread(servers, tmp_path, changes, phrase):
    with safe_open(CASES / "version-1.codes", "numpy") as file:
        save_file({"codes": file.get_tensor("codes")}, tmp_path / "in", file.metadata() | changes)
    result = antiphon("decode", tmp_path / "in", "-o", tmp_path / "o.wav", "--codec", servers.codec)
    assert_fails(result, phrase)


def test_info_describes_the_services_that_answer(servers):
    described = json.loads(antiphon("info", "--json", *servers.flags).stdout)
    assert described["lm"]["slots"] == {"total": 8, "free": 8, "room": 8, "load": 0}
    assert described["codec"]["max_codebooks"] == 32
    only_lm = antiphon("info", "--lm", servers.lm)
    assert only_lm.returncode == 0
    assert "moshi-pytorch-bf16 (dialogue)" in only_lm.stdout
    half = antiphon("info", "--codec", servers.codec, "--lm", f"127.0.0.1:{free_port()}")
    assert "8 of 8 slots free" in half.stdout
    assert_fails(half, "cannot reach the LM")


def test_a_models_text_cannot_command_the_terminal():
    assert printable("a\x1b[2J\x9b\r\tb\n") == "a\ufffd[2J\ufffd\ufffd\tb\n"
