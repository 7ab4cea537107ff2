"""A streaming Mimi on ONNX Runtime, in float32."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from antiphon.atomic_files import atomic_folder
from antiphon.frames import Samples
from antiphon_runtime.devices.memory import tune_allocator_for_steps
from peers.references import load_checkpoint
from peers.timing import Job, Result, run_alone, time_rounds

_CHECKED_STREAMS = 2
_CHECKED_FRAMES = 170  # enough to fill the caches, and to shift them once
_LEAST_EQUAL_CODES = 0.995  # another order of sums can tip a near tie, and the codes after it
_LEAST_DECIBELS = 80
_DTYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(int64)": np.int64}


class OnnxMimi:
    """Every input and output is bound once, and state is updated where it lies."""

    def __init__(self, file: Path, streams: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_free_dimension_override_by_name("streams", streams)
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        self._arrays: dict[str, Any] = {}
        for values, bind in (
            (self._session.get_inputs(), self._binding.bind_ortvalue_input),
            (self._session.get_outputs(), self._binding.bind_ortvalue_output),
        ):
            for value in values:
                zeros = np.zeros(value.shape, _DTYPES[value.type])
                array = self._arrays.setdefault(value.name.removeprefix("next."), zeros)
                bind(value.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))

    def step(self, pcm: Samples) -> tuple[Any, Samples]:
        """The codes [streams, codebooks] of a frame [streams, 1920], and their audio."""
        self._arrays["pcm"][..., 0] = pcm
        self._session.run_with_iobinding(self._binding)
        self._arrays["seen"] += 2
        return self._arrays["codes"].copy(), self._arrays["audio"][..., 0].copy()


def codec(job: Job) -> Result:
    mimi = OnnxMimi(_file(job.model), job.streams)
    tune_allocator_for_steps()
    return time_rounds(job, mimi.step)


def prepare(model: Path, audio: Path) -> None:
    """Exports the model on first use, and holds the export to the `moshi` package."""
    job = Job(model, audio, _CHECKED_STREAMS, _CHECKED_FRAMES)
    equal, decibels = run_alone(_compare, job, {})
    figures = f"{equal:.2%} of moshi's codes, and its audio to {decibels:.0f} dB"
    if not (equal >= _LEAST_EQUAL_CODES and decibels >= _LEAST_DECIBELS):
        raise SystemExit(f"{_file(model)} gives only {figures}")
    print(f"The ONNX export gives {figures}", flush=True)


def _file(model: Path) -> Path:
    return model.with_name(f"{model.name}-onnx") / "step.onnx"


@torch.no_grad()
def _compare(job: Job) -> tuple[float, float]:
    """The share of equal codes, and the signal to error of the audio for the export's codes."""
    from peers.onnx_export import export

    reference, file = load_checkpoint(job.model).get_mimi(), _file(job.model)
    if not file.exists():
        with atomic_folder(file.parent) as temporary:
            export(reference, temporary / file.name)
    rounds, mimi = job.rounds(), OnnxMimi(file, job.streams)
    frame_codes, frame_audio = zip(*map(mimi.step, rounds), strict=True)
    codes, audio = torch.tensor(np.stack(frame_codes, 2)), torch.tensor(np.hstack(frame_audio))
    equal = reference.encode(torch.tensor(np.hstack(list(rounds)))[:, None]) == codes
    expected = reference.decode(codes)[:, 0]
    ratio = expected.norm() / (audio - expected).norm()
    return equal.float().mean().item(), 20 * ratio.log10().item()
