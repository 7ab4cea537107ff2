"""A hub that fails, stalls or refuses, and downloads that are cut short."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from huggingface_hub import hf_hub_download

import forking
from antiphon import StartupError
from antiphon_lm.families.pocket.checkpoint.pins import pins_of
from antiphon_lm.families.pocket.checkpoint.published import GATED, UNGATED
from antiphon_lm.families.pocket.checkpoint.variants import VARIANTS, Variant
from antiphon_runtime.checkpoint.repository import Repository
from helpers import ANTIPHON, MOSHI, POCKET_TTS, antiphon, assert_fails, serve, wait_until
from mock_hub import mock_hub, use_hub

PINS, ENGLISH = pins_of(Variant.named("english")), "languages/english"
POCKET_FILES = {
    f"{GATED}@{PINS.gated_weights}": {"model.safetensors": "model.safetensors"},
    f"{UNGATED}@{PINS.ungated_weights}": {
        "model.safetensors": "model.safetensors",
        "embeddings/alba.safetensors": "voice.safetensors",
    },
    f"{UNGATED}@{PINS.tokenizer}": {"tokenizer.model": "tokenizer.model"},
}


@pytest.fixture
def repositories(tmp_path):
    folders = {"owner/moshi": MOSHI}
    for key, files in POCKET_FILES.items():
        folders[key] = tmp_path / key
        for name, source in files.items():
            (path := folders[key] / ENGLISH / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(POCKET_TTS / source, path)
    return folders


@pytest.fixture
def hub(repositories, tmp_path, monkeypatch):
    with mock_hub(repositories) as server:
        use_hub(server, tmp_path, monkeypatch)
        yield server


def info(model, *flags):
    return antiphon("info", "--model", model, *flags)


def test_the_pins_are_those_of_the_reference():
    import pocket_tts
    from pocket_tts.utils.utils import get_predefined_voice

    for variant in map(Variant.named, VARIANTS):
        path = Path(pocket_tts.__file__).parent / "config" / f"{variant.name}.yaml"
        config = yaml.safe_load(path.read_text())
        tokenizer = config["flow_lm"]["lookup_table"]["tokenizer_path"]
        weights = config["weights_path"], config["weights_path_without_voice_cloning"]
        names = [*weights, tokenizer, get_predefined_voice(variant.name, "alba")]
        assert pins_of(variant) == tuple(name.split("@")[1] for name in names), variant
        form = "model" if variant.is_small else "json"
        assert f"{UNGATED}/{variant.tokenizer_folders[0]}tokenizer.{form}@" in tokenizer


@pytest.mark.parametrize("weights", [GATED, UNGATED])
def test_a_cache_that_pocket_tts_filled_serves_offline(hub, tmp_path, monkeypatch, weights):
    for key, files in POCKET_FILES.items():
        repository, commit = key.split("@")
        for name in files:
            if name != "model.safetensors" or repository == weights:
                where = {"endpoint": hub.url, "cache_dir": tmp_path / "cache", "token": False}
                hf_hub_download(repository, f"{ENGLISH}/{name}", revision=commit, **where)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with serve(GATED) as servers:
        assert servers.session().info().lm.model == f"{weights}/english"
        assert len(list(servers.session(max_frames=2).speak("Hello there."))) == 2


def test_a_revision_holds_for_every_file(hub, repositories, tmp_path):
    for key in POCKET_FILES:
        shutil.copytree(repositories.pop(key), tmp_path / "v2", dirs_exist_ok=True)
    repositories |= {GATED: False, f"{UNGATED}@v2": tmp_path / "v2"}
    with serve(GATED, revision="v2") as servers:
        assert len(list(servers.session(max_frames=2).speak("Hello there."))) == 2
    assert_fails(info(GATED, "--revision", "v3"), "no revision v3")


def test_a_wrong_revision_is_no_reason_to_fall_back(hub, repositories):
    repositories[f"{UNGATED}@v3"] = repositories[f"{UNGATED}@{PINS.ungated_weights}"]
    assert_fails(info(GATED, "--revision", "v3"), f"{GATED} has no revision v3")


def test_only_a_refusal_falls_back_to_the_ungated_weights(hub):
    hub.faults += [("HEAD", f"{GATED}/", 503)] * 6
    assert_fails(info(GATED), "HTTP 503: the shelf fell")
    hub.faults += [("HEAD", f"{GATED}/", 401)] * 2
    assert UNGATED in info(GATED).stdout


def test_passing_faults_are_tried_again(hub):
    hub.faults += [("HEAD", "model", 503), ("HEAD", "model", 429), ("GET", "model", 502)]
    with serve(GATED, only=("codec",)):
        assert not hub.faults
        assert hub.downloads == [f"{ENGLISH}/model.safetensors"]


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"RateLimit": '"api";r=9;t=40, "resolvers";r=0;t=6'}, 7),
        ({"RateLimit": '"resolvers";r=0;t=200', "Retry-After": "3"}, 201),
        ({"RateLimit": '"resolvers";r=0;t=9999'}, 301),
        ({"RateLimit": '"resolvers";r=9;t=40'}, 0.5),
        ({"RateLimit": "soon", "Retry-After": "3"}, 3),
    ],
)
def test_it_waits_until_the_rate_limit_is_lifted(hub, headers, wait):
    hub.faults.append(("HEAD", "", 429, headers))
    command = [*ANTIPHON, "serve", "codec", "--model=owner/moshi", "--codec-port=0"]
    with forking.Popen(command, stderr=subprocess.PIPE) as process:
        message = next(json.loads(line)["message"] for line in process.stderr if b"429" in line)
        process.kill()
    assert message.startswith(f"trying the hub again in {wait} s, after HTTP 429")


@pytest.fixture
def xet_hub(hub, monkeypatch):
    hub.has_xet = True
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    for name in [name for name in os.environ if name.startswith("HF_XET_CLIENT_")]:
        monkeypatch.delenv(name)  # which an earlier download in this process has set
    return hub


@pytest.mark.parametrize("silent_requests", [100, 0], ids=["at once", "midway"])
def test_a_stalled_xet_store_is_given_up_on_and_named(
    xet_hub, tmp_path, monkeypatch, silent_requests
):
    xet_hub.faults += [("GET", "/reconstructions/", None)] * silent_requests
    result = antiphon("serve", "codec", "--model=owner/moshi", "--codec-port=0")
    assert_fails(result, "mimi.safetensors", "Xet store stopped sending", "HF_HUB_DISABLE_XET=1")
    assert silent_requests - len(xet_hub.faults) <= 2
    assert not list((tmp_path / "cache").rglob("*.incomplete"))
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    with serve("owner/moshi", only=("codec",)):
        assert "mimi.safetensors" in xet_hub.downloads


def test_a_xet_store_that_is_down_is_tried_again_and_one_that_refuses_is_not(xet_hub):
    xet_hub.faults += [("GET", "/reconstructions/", status) for status in (503, 503, 400)]
    result = antiphon("serve", "codec", "--model=owner/moshi", "--codec-port=0")
    assert_fails(result, "HTTP 400 from its Xet store")
    assert result.stderr.count("trying the hub again") == 1
    assert "after HTTP 503 from its Xet store" in result.stderr


def test_a_silent_hub_is_given_up_on_and_the_cache_answers(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    hub.faults += [("HEAD", "", None)] * 2
    assert_fails(info("owner/moshi"), "cannot download config.json", "timed out")
    with serve("owner/moshi", only=("codec",)):
        hub.faults += [("HEAD", "", None)] * 100
    with serve("owner/moshi", only=("codec",)):
        assert len(hub.faults) == 98, "it is not asked again for each file"


def test_a_failure_while_the_family_is_detected_is_reported(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    hub.faults += [("HEAD", "", None)] * 2
    result = antiphon("convert", "--model", "owner/moshi", "-o", tmp_path / "converted")
    assert_fails(result, "cannot download config.json", "timed out")


def test_a_mirrors_plain_404_is_a_missing_file(tmp_path, monkeypatch):
    shutil.copytree(MOSHI, folder := tmp_path / "tuned")
    (folder / "config.json").rename(folder / "moshi_lm_kwargs.json")
    with mock_hub({"owner/tuned": folder}, is_mirror=True) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        assert "moshi_lm_kwargs.json" in info("owner/tuned").stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "parent", signal.SIGKILL])
def test_a_download_that_is_cut_short_leaves_no_file(hub, tmp_path, stop):
    def partial_files():
        return list((tmp_path / "cache").rglob("*.incomplete"))

    hub.may_download.clear()
    command = [*ANTIPHON, "serve", "codec", "--model", GATED, "--codec-port=0", "--child"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with forking.Popen(command, **pipes) as process:
        wait_until(partial_files)
        process.stdin.close() if stop == "parent" else process.send_signal(stop)
        process.wait()
        log = [json.loads(line)["message"] for line in process.stderr]
    assert any(line.startswith("downloading") for line in log)
    if stop == signal.SIGKILL:  # which nothing can clean up after, until the next download
        hub.may_download.set()
        with serve(GATED, only=("codec",)):
            pass
    assert not partial_files()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("demo_stt", "demo-stt"), ("Demo", "demo"), ("pocket-tts", "kyutai/pocket-tts")],
)
def test_a_mistyped_model_gets_a_suggestion(typed, meant):
    with pytest.raises(StartupError, match=rf"did you mean {meant}\?"):
        Repository.open(typed)
