"""`antiphon bench` and `antiphon verify`. Nothing here depends on how fast this machine is."""

import json

import numpy as np
import pytest

from antiphon import InvalidInput
from antiphon_cli.checkpoints.random_model import kept_checkpoint
from antiphon_cli.commands.bench import _SHAPES
from antiphon_cli.load.callers import Outcome
from antiphon_cli.load.trials import Trial, capacity, search
from antiphon_lm.families.kyutai_tts.random_checkpoints import TTS_0_75B
from antiphon_lm.families.pocket import random_checkpoints as pocket
from helpers import MOSHI, POCKET_TTS, SPEECH_FILE, STT_VAD, antiphon, assert_fails
from kyutai_cases import KYUTAI_TTS, SMALL_SHAPE
from random_models import write_kyutai_tts


def test_a_trial_counts_late_and_abandoned_frames_and_drift():
    steady, refused = Outcome(0.05, latencies=[0.02] * 100), Outcome(0.003, is_refused=True)
    assert Trial.of([steady, steady, refused], 100, 160) == Trial(
        3, 1, 3, 50, 20, 20, 0, 200, 0, True
    )
    assert not Trial.of([refused], 100, 160).real_time
    assert Trial.of([Outcome(latencies=[0.02] * 97 + [0.2])], 100, 160).late_frames == 3
    drifting = Trial.of([Outcome(latencies=np.linspace(0.02, 0.12, 100).tolist())], 100, 160)
    assert (drifting.late_frames, drifting.real_time) == (0, False)
    assert drifting.drift_ms == pytest.approx(80, abs=1)


@pytest.mark.parametrize(("holds", "slots"), [(0, 8), (1, 1), (5, 64), (100, 64), (300, 1024)])
def test_the_search_finds_the_capacity_to_within_a_tenth(holds, slots):
    trials = list(search(lambda n: Trial(n, *[0] * 8, n <= holds), slots))
    assert 0.9 * min(holds, slots) <= capacity(trials) <= min(holds, slots)
    assert len(trials) <= 14


@pytest.mark.parametrize("kind", ["servers", "tts", "hibiki"])
def test_bench_reports_a_table_json_and_a_plot(request, tmp_path, kind):
    plot = ["--plot", tmp_path / "plot.png"] * (kind == "servers")
    flags = ["--callers", "1,3", "--seconds", 0.8, "--json", *plot]
    result = antiphon("bench", *flags, *request.getfixturevalue(kind).flags)
    assert "late frames" in result.stderr, result.stderr
    trials = json.loads(result.stdout)["trials"]
    assert [(trial["callers"], trial["frames"]) for trial in trials] == [(1, 10), (3, 30)]
    assert all(0 <= trial["p50_ms"] <= trial["p99_ms"] for trial in trials)
    assert not plot or plot[1].read_bytes().startswith(b"\x89PNG")


def test_bench_serves_random_weights_and_sees_frames_that_are_late(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    flags = [
        "--full-window",
        "--precision",
        "int4",
        "--slots",
        2,
        "--seconds",
        0.4,
        "--deadline",
        1,
    ]
    lines = antiphon("bench", "--random", "small", *flags).stdout.splitlines()
    assert lines[1].split()[::6] == ["1", "5/5"]
    assert lines[2] == "small, int4 on cpu, full window: 0 callers stayed in real time"


def test_a_random_pocket_tts_speaks_in_its_own_voice(tmp_path):
    pocket.write(1, tmp_path)
    flags = ["--model", tmp_path, "--slots", 1, "--callers", 1, "--seconds", 0.4, "--json"]
    (trial,) = json.loads(antiphon("bench", *flags).stdout)["trials"]
    assert (trial["callers"], trial["frames"]) == (1, 5)


def test_the_help_names_every_published_shape(tmp_path):
    with pytest.raises(InvalidInput) as refusal:
        kept_checkpoint("unknown", tmp_path)
    known = set(str(refusal.value).partition("one of ")[2].split(", "))
    assert set(_SHAPES.split(", ")) == known - {"small"}


def test_bench_counts_the_callers_that_the_codec_alone_refuses(servers):
    flags = ["--callers", 11, "--seconds", 0.4, "--json", "--codec-only", "--codec", servers.codec]
    (trial,) = json.loads(antiphon("bench", *flags).stdout)["trials"]
    assert (trial["refused"], trial["frames"]) == (3, 8 * 5)


def test_bench_refuses_what_it_cannot_do():
    assert_fails(antiphon("bench", "--callers", "0"), "counts above 0")


def test_verify_shows_that_fewer_bits_stray_further():
    def verify(model, precision):
        flags = ["--model", model, "--precision", precision, "--json"]
        return json.loads(antiphon("verify", SPEECH_FILE, *flags).stdout)

    int8, int4 = verify(MOSHI, "int8"), verify(MOSHI, "int4")
    assert (int8["text"]["predictions"], int8["audio"]["predictions"]) == (44, 44 * 8)
    for stream in ("text", "audio"):
        assert 0 < 10 * int8[stream]["mean_kl"] < int4[stream]["mean_kl"]
        assert int8[stream]["agreement"] > max(0.9, int4[stream]["agreement"])
    table = antiphon("verify", "--model", STT_VAD).stdout.splitlines()
    assert [line.split()[0] for line in table] == ["int8", "stream", "text"]


@pytest.mark.parametrize("voice", ["an embedding", "a recording"])
def test_verify_has_kyutai_tts_speak_a_text(tmp_path, voice):
    model = KYUTAI_TTS
    if voice == "a recording":
        model = write_kyutai_tts(tmp_path, TTS_0_75B | SMALL_SHAPE)

    def verify(precision):
        flags = ["--model", model, "--precision", precision, "--text", "Hello there.", "--json"]
        return json.loads(antiphon("verify", *flags).stdout)

    int8, int4 = verify("int8"), verify("int4")
    for stream in ("text", "audio"):
        assert int8[stream]["predictions"] > 20
        assert 0 < 10 * int8[stream]["mean_kl"] < int4[stream]["mean_kl"]


def test_verify_refuses_by_name_what_a_family_cannot_do():
    assert_fails(antiphon("verify", "--model", POCKET_TTS), "Pocket TTS cannot be verified")
    assert_fails(antiphon("verify", SPEECH_FILE, "--model", KYUTAI_TTS), "Kyutai TTS", "on text")
    assert_fails(antiphon("verify", "--text", "Hi.", "--model", MOSHI), "Moshi", "on audio")
