"""Runs containers' commands as a kubelet would, makes one call, and stops them. See test_deploy."""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

from antiphon_runtime.settings import DEMO_CLIP
from helpers import wait_until


def probe(container, kind):
    request = container[f"{kind}Probe"]["httpGet"]
    (port,) = (p["containerPort"] for p in container["ports"] if p["name"] == request["port"])
    with contextlib.suppress(OSError):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{request['path']}").status == 200


def environment(container):
    image = {name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ}
    return image | {"PATH": str(Path(sys.executable).parent)} | container["environment"]


containers = {container["name"]: container for container in json.loads(sys.argv[1])}
with contextlib.ExitStack() as stack:
    processes = []
    for container in containers.values():
        command = container["command"] + container["args"]
        processes.append(subprocess.Popen(command, env=environment(container)))
        stack.callback(processes[-1].kill)
    for container in containers.values():
        wait_until(lambda container=container: probe(container, "startup"), seconds=120)
        assert probe(container, "readiness") and probe(container, "liveness")

    variables, key = environment(containers["lm"]), sys.argv[2]
    subprocess.run(["antiphon", "talk", DEMO_CLIP], env=variables, check=True)
    with_key = variables | {"ANTIPHON_TOKEN": key}
    refused = subprocess.run(["antiphon", "info"], env=with_key, capture_output=True, text=True)
    assert "token is missing or wrong" in refused.stderr + refused.stdout
    authority = variables.get("ANTIPHON_TLS_CA")
    url = f"{'https' if authority else 'http'}://antiphon-gateway:8998/api/model"
    trust = ssl.create_default_context(cafile=authority)
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request, context=trust) as answer:
        assert json.load(answer)["model"] == "demo"
    with contextlib.suppress(urllib.error.HTTPError), urllib.request.urlopen(url, context=trust):
        raise AssertionError("the gateway is open")

    for process in processes:
        process.terminate()
    assert [process.wait(30) for process in processes] == [0, 0, 0]
