"""`docs/training-data.md` and the Ray example, as they stand. `make test-datasets` runs this."""

import json
import os
import re
import subprocess

import numpy as np
import pyarrow.parquet as pq
import soundfile

from antiphon import Codec
from helpers import ROOT, antiphon, serve, wait_until
from recordings import spoken, stereo

PYTHON = ROOT / ".venv-datasets" / "bin" / "python"
# Ray's dashboard would ask the clouds' metadata addresses where it runs.
ON_LOOPBACK = """
import ray, runpy, sys
ray._private.services.start_api_server = lambda *_, **__: ("", None)
ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=200_000_000)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def save_calls(folder, count):
    folder.mkdir()
    for n in range(count):
        sides = stereo(spoken([n % 10, 1]), spoken([n // 10 % 10], gaps=2))
        soundfile.write(folder / f"{n:03}.wav", sides, 24_000)


def test_the_page_makes_a_data_set_with_words(running, tmp_path):
    stt = running("demo-stt")
    save_calls(tmp_path / "calls", 4)
    flags = "--split", "--codebooks=8", "-o", "calls.parquet", "--codec", stt.codec
    assert antiphon("encode", "calls/", *flags, cwd=tmp_path).returncode == 0
    words = antiphon("transcribe", "calls/", "--split", "-f", "json", *stt.flags, cwd=tmp_path)
    (tmp_path / "words.jsonl").write_text(words.stdout)
    blocks = re.findall("```python\n(.*?)```", (ROOT / "docs/training-data.md").read_text(), re.S)
    program = "\n".join([*blocks, "print(json.dumps([calls[:], encoded[:]]))"])
    variables = {"ANTIPHON_CODEC": stt.codec, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(
        [PYTHON, "-c", program], cwd=tmp_path, env=os.environ | variables
    )
    calls, encoded = json.loads(printed)
    assert calls["codes"] == encoded["codes"] and np.shape(calls["codes"][3])[::2] == (2, 8)
    assert [word["text"] for word in calls["words"][3]] == ["three", "one", "zero"]


def test_ray_loses_no_row_with_a_replica(running, tmp_path):
    save_calls(tmp_path / "calls", 150)
    other = running("demo-stt").codec
    with serve("demo-stt", only=["codec"], metrics_port=0) as doomed:
        arguments = [tmp_path / "calls", tmp_path / "set", f"{doomed.codec},{other}"]
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [PYTHON, "-c", ON_LOOPBACK, ROOT / "examples/ray_encode.py", *arguments]
        with subprocess.Popen(command, env=os.environ | variables) as ray:
            wait_until(lambda: doomed.metric("codec", "streams_total") > 20, 120)
            doomed.processes["codec"].kill()
            assert ray.poll() is None and ray.wait() == 0
    rows = sorted(pq.read_table(tmp_path / "set").to_pylist(), key=lambda row: row["path"])
    paths = sorted(map(str, (tmp_path / "calls").iterdir()))
    assert [row["path"] for row in rows] == paths
    with Codec(other) as codec:
        expected = [codes.tolist() for codes in codec.encode_many(paths, 8, split=True)]
    assert [row["codes"] for row in rows] == expected
