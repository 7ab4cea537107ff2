"""The programs in `examples/`, run as they stand. The order agent has tests of its own."""

import os
import subprocess
import sys

from antiphon_runtime.settings import DEMO_CLIP
from demo_training.measures import digits_heard
from helpers import ROOT


def example(name, services, *arguments):
    addresses = {
        f"ANTIPHON_{service.upper()}": ",".join(getattr(one, service) for one in services)
        for service in ("codec", "lm")
    }
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | addresses, stdout=subprocess.PIPE, text=True)


def test_the_cascade_speaks_a_function_of_what_it_hears(running, tmp_path):
    services, reply = [running("demo-stt"), running("demo-tts")], tmp_path / "reply.wav"
    with example("cascade.py", services, DEMO_CLIP, reply) as cascade:
        assert cascade.stdout.read() == "three one four one five -> five one four one three\n"
    assert digits_heard(services[0].session(), reply) == [5, 1, 4, 1, 3]
