"""Pipecat, LiveKit and Unmute, unmodified, against the real gateway and the demo models.

They are slow to install and to import, so `make test` leaves this file to `make test-frameworks`.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import requests
import soundfile

from helpers import ROOT, gateway
from wire import SAID, clip, digits_alone, joined, words_in

SUPPORT = ROOT / "tests" / "support"
LIVEKIT = Path(os.environ.get("ANTIPHON_TEST_LIVEKIT", ROOT / ".venv-livekit"))
PIPECAT = Path(os.environ.get("ANTIPHON_TEST_PIPECAT", ROOT / ".venv-pipecat"))
UNMUTE = Path(os.environ.get("ANTIPHON_TEST_UNMUTE", ROOT / ".venv-unmute"))


@pytest.fixture
def drive(everything, tmp_path):
    """Runs a client's script on a recording. Gives what it printed, and any reply's audio."""

    def run(venv, script, *arguments, frames, url=everything, **environment):
        soundfile.write(recording := tmp_path / "caller.wav", frames.ravel(), 24_000)
        url, reply = url.replace("http", "ws"), recording.with_suffix(".pcm")
        command = [venv / "bin" / "python", SUPPORT / script, *arguments, url, recording]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return json.loads(result.stdout), reply.read_bytes() if reply.exists() else None

    return run


def test_pipecat_holds_a_conversation(drive, running):
    got, reply = drive(PIPECAT, "pipecat_clients.py", "conversation", frames=clip())
    assert not got.get("ErrorFrame")
    assert got["TranscriptionFrame"] == ["".join(got["TTSTextFrame"])] == [SAID]
    assert words_in(reply, "pcm16", running("demo-stt")) == SAID


@pytest.mark.parametrize(("kind", "frames"), [("server_turns", clip), ("own_turns", digits_alone)])
def test_pipecat_transcribes(drive, kind, frames):
    got, _ = drive(PIPECAT, "pipecat_clients.py", kind, frames=frames())
    assert not got.get("ErrorFrame")
    assert got["TranscriptionFrame"] == ["".join(got["InterimTranscriptionFrame"])] == [SAID]


def test_a_livekit_agent_holds_a_conversation(drive, running):
    got, reply = drive(LIVEKIT, "livekit_realtime.py", "conversation", frames=clip())
    said = [["user", SAID], ["assistant", SAID]]
    assert got == {"said": said, "errors": []}
    assert words_in(reply, "pcm16", running("demo-stt")) == SAID


@pytest.mark.parametrize("kind", ["tool_call", "delegation"])
def test_pipecat_has_an_order_looked_up(drive, assistant, running, kind):
    got, reply = drive(PIPECAT, "pipecat_clients.py", kind, frames=clip(), url=assistant)
    assert not got.get("ErrorFrame")
    assert SAID in got["orders" if kind == "tool_call" else "requests"][-1]
    assert words_in(reply, "pcm16", running("demo-stt")) == "eight two five"


@pytest.mark.parametrize("kind", ["tool_call", "delegation"])
def test_livekit_has_an_order_looked_up(drive, assistant, running, kind):
    got, reply = drive(LIVEKIT, "livekit_realtime.py", kind, frames=clip(), url=assistant)
    *heard, answer = [text.strip() for _, text in got["said"]]
    assert (" ".join(heard), answer, got["errors"]) == (SAID, "eight two five", [])
    (order,) = got["orders"]
    assert order == SAID or kind == "delegation"
    assert words_in(reply, "pcm16", running("demo-stt")) == "eight two five"


def test_livekit_transcribes(drive):
    got, _ = drive(LIVEKIT, "livekit_realtime.py", "transcription", frames=clip())
    assert got["text"] == SAID
    assert {"start_of_speech", "interim_transcript", "end_of_speech"} <= set(got["kinds"])


@pytest.mark.skipif(not UNMUTE.exists(), reason="run `make unmute`, which needs GitHub")
def test_unmutes_own_clients_hear_and_speak(drive, running):
    paths = os.pathsep.join([str(UNMUTE / "checkout"), str(SUPPORT / "stand_ins" / "unmute")])
    with gateway(joined(running("demo-stt"), running("demo-tts"))) as (url, _):
        assert requests.get(f"{url}/api/build_info").status_code == 200
        got, _ = drive(UNMUTE, "unmute_clients.py", frames=clip(), url=url, PYTHONPATH=paths)
    assert (got["heard"], got["pause"] > 0.6) == (SAID.split(), True)
    said = [message for message in got["said"] if message["type"] == "Text"]
    audio = np.concatenate([message.get("pcm", []) for message in got["said"]])
    heard = list(running("demo-stt").session().transcribe(audio, turns=False))
    assert [message["text"] for message in said] == [word.text for word in heard] == SAID.split()
    assert [m["start_s"] for m in said] == pytest.approx([w.start for w in heard], abs=0.35)
