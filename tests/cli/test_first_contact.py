"""What a new user is told, with no flags and no servers."""

import pytest

from antiphon_runtime.settings import DEFAULT_MODEL, DEMO_CLIP
from helpers import MOSHI, antiphon, assert_fails, free_port
from mock_hub import mock_hub, use_hub


@pytest.mark.parametrize("command", ["serve", "serve lm", "verify"])
def test_the_default_model_is_not_downloaded_to_a_machine_without_a_gpu(
    tmp_path, monkeypatch, command
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with mock_hub({DEFAULT_MODEL: MOSHI}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        result = antiphon(*command.split())
        assert_fails(result, "16 GB", f"--model {DEFAULT_MODEL}")
        assert "--model kyutai/pocket-tts" in result.stderr and not hub.downloads


def test_the_default_model_runs_once_it_is_named_and_then_from_its_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with mock_hub({DEFAULT_MODEL: MOSHI}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        for flags in (["--model", DEFAULT_MODEL], []):
            assert antiphon("verify", "--seconds=0.2", *flags).returncode == 0


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["say", "Hi.", "--json"], "antiphon serve --model kyutai/pocket-tts"),
        (["transcribe", DEMO_CLIP], "antiphon serve --model kyutai/stt-1b-en_fr"),
        (["talk", DEMO_CLIP], "antiphon serve --model demo"),
        (["encode", DEMO_CLIP], "antiphon serve codec --model kyutai/mimi"),
    ],
)
def test_a_missing_server_and_the_help_name_a_model_for_the_job(monkeypatch, command, advice):
    for service in ("CODEC", "LM"):
        monkeypatch.setenv(f"ANTIPHON_{service}", f"127.0.0.1:{free_port()}")
    assert_fails(antiphon(*command), advice)
    monkeypatch.setenv("COLUMNS", "300")
    assert advice.split()[-1] in antiphon(command[0], "--help").stdout


def test_info_describes_a_codec_that_runs_alone(servers, monkeypatch):
    monkeypatch.setenv("ANTIPHON_CODEC", servers.codec)
    result = antiphon("info")
    assert result.returncode == 0 and "slots free" in result.stdout


@pytest.mark.parametrize("command", ["talk", "transcribe"])
def test_a_demo_model_says_that_it_knows_only_digits(command):
    model = "demo" if command == "talk" else "demo-stt"
    assert "only the English digits" in antiphon(command, DEMO_CLIP, "--model", model).stderr
