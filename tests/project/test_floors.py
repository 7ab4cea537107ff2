"""The product, on the oldest versions that it declares of its dependencies, except torch."""

import io
import json
import os
import subprocess
import urllib.request
from importlib import metadata

import pytest
import soundfile
from packaging.requirements import Requirement
from packaging.version import Version

from antiphon_runtime.settings import BUILT_IN_MODELS, DEMO_CLIP
from helpers import ANTIPHON, ROOT
from installing import project_in
from json_tokenizer import pocket_with_json_tokenizer
from mock_hub import mock_hub, use_hub

FLOORS = ROOT / ".floors"
pytestmark = pytest.mark.skipif(
    not FLOORS.exists() and not os.environ.get("CI"), reason="run `make floors`"
)


@pytest.fixture(autouse=True)
def _oldest_first(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FLOORS), prepend=os.pathsep)


def run(*arguments):
    result = subprocess.run([*ANTIPHON, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_those_versions_are_the_floors_of_the_project_and_of_the_client():
    project, client = project_in(ROOT), project_in(ROOT / "client")
    extras = [line for lines in client["optional-dependencies"].values() for line in lines]
    extras += project["optional-dependencies"]["plot"]
    for line in {*project["dependencies"], *client["dependencies"], *extras}:
        wanted = Requirement(line)
        if wanted.name != "torch" and (not wanted.marker or wanted.marker.evaluate()):
            (found,) = metadata.distributions(name=wanted.name, path=[str(FLOORS)])
            floors = [Version(s.version) for s in wanted.specifier if s.operator != "<"]
            assert [Version(found.version)] == floors, line


def test_the_commands_start():
    assert run("--version").startswith("antiphon ")
    assert "--precision" in run("serve", "--help")


def test_models_come_from_a_hub_and_serve_the_commands_and_the_gateway(tmp_path, monkeypatch):
    ports = [f"--{name}-port=0" for name in ("codec", "lm", "web")]
    pocket = pocket_with_json_tokenizer(tmp_path / "pocket")
    command = [*ANTIPHON, "serve", "--model=owner/stt", f"--model={pocket}", "--web", *ports]
    with mock_hub({"owner/stt": BUILT_IN_MODELS / "demo-stt"}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        hub.faults.append(("HEAD", "config.json", 503))
        with subprocess.Popen([*command, "--slots=4"], stdout=subprocess.PIPE, text=True) as server:
            try:
                flags, url = (server.stdout.readline().split()[1:] for _ in range(2))
                assert run("transcribe", DEMO_CLIP, *flags).strip() == "three one four one five"
                upload = urllib.request.urlopen(
                    f"{url[0]}/api/asr-streaming", DEMO_CLIP.read_bytes()
                )
                assert [message["type"] for message in json.load(upload)].count("Word") == 5
                text = {"input": "**It** costs $5M.", "response_format": "mp3"}
                speech = urllib.request.urlopen(
                    urllib.request.Request(
                        f"{url[0]}/v1/audio/speech",
                        json.dumps(text).encode(),
                        {"Content-Type": "application/json"},
                    )
                )
                assert len(soundfile.read(io.BytesIO(speech.read()))[0]) > 1920
            finally:
                server.terminate()
