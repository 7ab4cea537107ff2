"""The gateway and the commands, with only the packages that the `gateway` image has."""

import json
import subprocess
import urllib.request

import msgpack
import pytest

from antiphon_runtime.settings import DEMO_CLIP
from helpers import ROOT, assert_fails
from installing import SparseEnvironment, brought_by, project_in
from wire import SAID, clip, talk

_LINES = (ROOT / "deploy" / "gateway-requirements.txt").read_text().splitlines()
REQUIREMENTS = [line for line in _LINES if not line.startswith("#")]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """As it is on Arm, which has the fewest packages."""
    on_arm = [line for line in REQUIREMENTS if "aarch64" not in line]
    return SparseEnvironment(tmp_path_factory.mktemp("image"), on_arm, with_checkout=True)


def call_live(url, audio):
    sent = map(msgpack.packb, [audio, {"type": "Marker", "id": 1}])
    received = talk(f"{url}/api/asr-streaming", sent, lambda so_far: b"Marker" in so_far[-1])
    return list(map(msgpack.unpackb, received))


def test_it_has_the_projects_versions_all_that_the_client_needs_and_no_torch():
    client, everything = (project_in(folder)["dependencies"] for folder in (ROOT / "client", ROOT))
    assert set(client) <= set(REQUIREMENTS) <= set(everything)
    assert "torch" not in brought_by(REQUIREMENTS)


def test_the_gateway_starts_and_transcribes(image, running):
    command = [image.python, "-m", "antiphon_cli", "gateway", "--port=0", "--child"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    flags = running("demo-stt").flags
    with subprocess.Popen([*command, *flags], env=image.variables, **pipes) as process:
        url = json.loads(process.stdout.readline())["address"]
        with urllib.request.urlopen(f"{url}/api/asr-streaming", DEMO_CLIP.read_bytes()) as answer:
            uploaded = json.load(answer)
        live = call_live(url, {"type": "Audio", "pcm": clip().ravel().tolist()})
        opus = call_live(url, {"type": "OggOpus", "data": b"OggS"})
    for messages in (uploaded, live):
        assert [one["text"] for one in messages if one["type"] == "Word"] == SAID.split()
    assert [message["type"] for message in opus] == ["Ready", "Error"]


def test_a_client_command_works(image, running, tmp_path):
    command = ["talk", DEMO_CLIP, "-o", tmp_path / "reply.flac", *running("demo").flags]
    result = image.run("-m", "antiphon_cli", *command)
    assert result.stdout.strip() == SAID, result.stderr
    assert (tmp_path / "reply.flac").read_bytes().startswith(b"fLaC")


@pytest.mark.parametrize("command", ["serve", "serve lm", "say Hello. --json", "info"])
def test_a_command_that_needs_the_servers_says_what_to_install(image, command):
    result = image.run("-m", "antiphon_cli", *command.split(), "--model", "demo")
    assert_fails(result, "pip install .", "cpu or cuda image")
