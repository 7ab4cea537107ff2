"""Writes a whole checkpoint in the PyTorch layout, one tensor at a time."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layout import matrix_names, tensor_shapes, without_unused_steps
from antiphon_lm.backbone.tensors import open_tensors as open_lm
from antiphon_runtime.checkpoint.manifest import ARCHITECTURE, FILE_KEYS, Manifest
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.tensors import open_tensors as open_codec
from antiphon_runtime.checkpoint.writing import write_tensors
from antiphon_runtime.devices.memory import tune_allocator_for_loading


def write_pytorch(manifest: Manifest, config: BackboneConfig, folder: Path, precision: str) -> None:
    tune_allocator_for_loading()
    tensors, files = open_lm(manifest, config), _write_codec(manifest, folder)
    files |= {"moshi_name": "model.safetensors", "tokenizer_name": "tokenizer.model"}
    shutil.copyfile(manifest.tokenizer_file.fetch(), folder / files["tokenizer_name"])
    for name in manifest.repository.names():
        if name == "voices.tgz" or name.startswith("voices/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(manifest.repository.file(name).fetch(), folder / name)

    dtype = torch.float32 if precision == "float32" else torch.bfloat16
    as_int8 = matrix_names(config) if precision == "int8" else set()
    write_tensors(folder / files["moshi_name"], tensors, dtype, as_int8)

    obsolete = (*FILE_KEYS, "lora", "lora_rank", "lora_scaling", "quantize")
    values = {key: value for key, value in manifest.config.items() if key not in obsolete}
    if tensors.shapes != tensor_shapes(config):
        values["dep_q"] = len(without_unused_steps(config).depth_schedule)
    if as_int8:
        values["quantize"] = True
    _write_json(folder / "config.json", ARCHITECTURE | values | files)


def _write_codec(manifest: Manifest, folder: Path) -> dict[str, str]:
    """Writes Mimi, and returns the configuration's entries that name its files.

    A file that is already in this layout is copied, so that its SHA-256 still identifies the codec.
    """
    config, file = MimiConfig.of(manifest), manifest.mimi_file
    tensors, name = open_codec(manifest, config), Path(file.name).name
    is_own_name = name.startswith(("mimi", "tokenizer-")) and name.endswith(".safetensors")
    files = {"mimi_name": name if is_own_name else "mimi.safetensors"}
    if tensors.layout.name == "PyTorch" and name.endswith(".safetensors"):
        shutil.copyfile(file.fetch(), folder / files["mimi_name"])
    else:
        write_tensors(folder / files["mimi_name"], tensors, torch.float32)
    if config != MimiConfig():
        files["mimi_config_name"] = "mimi_config.json"
        _write_json(folder / files["mimi_config_name"], config.as_kyutai())
    return files


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n")
