"""Checks the GPU path against the CPU's, then measures its capacity. It needs no network.

python tools/check_gpu.py results/
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch

from antiphon import Error, Session
from antiphon.local import LocalServices
from antiphon_cli.inputs import sample_frames
from antiphon_cli.load import report
from antiphon_cli.load.callers import Load
from antiphon_cli.load.trials import Trial, capacity, run_trial, search
from antiphon_cli.random_model import kept_checkpoint

AIMS = {"moshi-7b": 64, "stt-1b": 800}  # callers with full windows, on one H100
_SECONDS = 420  # after which nothing new is started, so that the whole takes under 8 minutes
_TRIAL_FRAMES, _DEADLINE_MS = 60, 160
_PARITY_TESTS = ["tests/test_gpu_kernels.py", "tests/test_fixed_step.py"]


def measure(model: Path, aim: int, output: Path, stop_at: float) -> None:
    flags = {"model": model, "precision": "int8", "full-window": True}
    local, trials = LocalServices.private(flags | {"slots": aim}), list[Trial]()
    try:
        try:
            addresses = local.addresses()
        except Error as error:  # a smaller GPU
            print(f"{error}\nTaking the slots that fit.")
            addresses = (local := LocalServices.private(flags)).addresses()
        most = Session(addresses["codec"], addresses["lm"]).info().lm.slots.total
        load = Load(addresses["codec"], addresses["lm"], sample_frames(None), _TRIAL_FRAMES)
        print(f"{model.name}, aiming at {aim}\n{report.HEADING}")
        for trial in search(
            lambda count: run_trial(load, count, _DEADLINE_MS), most, first=aim // 2
        ):
            trials.append(trial)
            print(report.table_row(trial), flush=True)
            (output / f"{model.name}.json").write_text(json.dumps(list(map(asdict, trials))))
            if time.monotonic() > stop_at:
                break
            time.sleep(1)  # for the slots to be freed
    finally:
        local.stop()
    print(f"{model.name}: {capacity(trials)} callers in real time\n")


def main(output: Path, aims: dict[str, int]) -> int:
    start = time.monotonic()
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        models = [pool.submit(kept_checkpoint, shape, Path(folder)) for shape in aims]
        tests = [sys.executable, "-m", "pytest", "-q", "-k", "cuda", *_PARITY_TESTS]
        status = subprocess.run(tests, cwd=Path(__file__).parent.parent).returncode
        for share, (model, aim) in enumerate(zip(models, aims.values(), strict=True), start=1):
            measure(
                model.result(), aim, output, start + _SECONDS * (share + 0.4) / (len(aims) + 0.4)
            )
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="a folder for the results")
    parser.add_argument("--rehearse", action="store_true", help="run a small model, on any device")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        sys.exit("torch sees no GPU")
    sys.exit(main(arguments.output, {"small": 2} if arguments.rehearse else AIMS))
