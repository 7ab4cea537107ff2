"""Keys under `antiphon serve`, and what a client sees of a drain."""

import json
import os
import signal
import subprocess
import sys

import pytest
import requests

from antiphon import Denied, Session
from forking import Popen
from helpers import ANTIPHON, antiphon, serve


def test_a_key_for_the_gateway_does_not_open_the_services_and_sighup_kills_nothing(tmp_path):
    flags = ["--keys", str(tmp_path / "keys.json")]
    key = antiphon("keys", "add", "red", *flags).stdout.strip()
    ports = [f"--{name}-port=0" for name in ("codec", "lm", "web")]
    command = [*ANTIPHON, "serve", "--model=demo-stt", "--slots=2", "--web", *ports, *flags]
    with Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            _, _, codec, _, lm = server.stdout.readline().split()
            url = f"{server.stdout.readline().split()[-1]}/v1/models"
            server.send_signal(signal.SIGHUP)
            for token in (key, None):
                with pytest.raises(Denied):
                    Session(codec, lm, token=token).info()
            assert requests.get(url).status_code == 401
            assert requests.get(url, headers={"kyutai-api-key": key}).json()["data"]
            assert server.poll() is None
        finally:
            server.terminate()


_CALLER = """
import sys
from antiphon import Session

def line():
    while sys.stdin.readline():
        yield bytes(3840 * 10)

for chunk in Session(*sys.argv[1:]).stream(line()):
    print(chunk.index, flush=True)
"""


def test_a_call_that_moves_is_counted_once_and_its_client_prints_nothing(running, capfd):
    def counted():
        lines = capfd.readouterr().err.splitlines()
        ends.extend(json.loads(line) for line in lines if '"rpc": "Generate"' in line)
        return [end["audio_in_seconds"] for end in ends if "audio_in_seconds" in end]

    ends, codec = [], running("demo-stt").codec
    with serve("demo-stt", only=["lm"]) as one, serve("demo-stt", only=["lm"]) as other:
        command = [sys.executable, "-c", _CALLER, codec, f"{one.lm},{other.lm}"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = {k: v for k, v in os.environ.items() if k != "GRPC_VERBOSITY"}
        with subprocess.Popen(command, **pipes, env=environment, bufsize=0) as caller:
            caller.stdin.write(b"\n")
            caller.stdout.readline()
            (used,) = (s for s in (one, other) if Session(codec, s.lm).info().lm.slots.free < 32)
            used.processes["lm"].terminate()
            caller.stdin.write(b"\n" * 49)
            used.processes["lm"].wait()
            _, errors = caller.communicate(b"\n" * 10)
    assert (caller.returncode, errors) == (0, b"")
    assert len(seconds := counted()) == 2
    assert sum(seconds) == pytest.approx(60 * 0.8)
