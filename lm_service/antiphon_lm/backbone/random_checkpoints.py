"""Writes a checkpoint of the backbone and its Mimi, with random weights."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.random_weights import RandomTensors, train_tokenizer
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi import layout as codec_layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.writing import write_tensors


def write_checkpoint(
    read_config: Callable[[Manifest], BackboneConfig],
    lm: dict[str, Any] | None,  # None leaves config.json out, as Moshi's repositories do
    folder: Path,
    codec_only: bool = False,
    mimi: dict[str, Any] | None = None,  # None is the published one
    seed: int = 0,
) -> None:
    if lm and mimi:
        (folder / "mimi_config.json").write_text(json.dumps(mimi, indent=2))
        names = {"mimi_name": "mimi.safetensors", "mimi_config_name": "mimi_config.json"}
        lm = lm | names | {"tokenizer_name": "tokenizer.model"}
    if lm:
        (folder / "config.json").write_text(json.dumps(lm, indent=2))
    manifest = Manifest.open(str(folder))
    mimi_shapes = codec_layout.tensor_shapes(MimiConfig.of(manifest))
    write_tensors(folder / manifest.mimi_file.name, RandomTensors(mimi_shapes, seed), torch.float32)
    if not codec_only:
        config = read_config(manifest)
        (folder / manifest.tokenizer_file.name).write_bytes(train_tokenizer(config.text_vocabulary))
        tensors = RandomTensors(tensor_shapes(config), seed, torch.bfloat16)
        write_tensors(folder / manifest.lm_file.name, tensors, torch.bfloat16)
