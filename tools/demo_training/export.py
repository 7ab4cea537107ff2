"""Writes trained models in the published checkpoint layout."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from demo_training import small_mimi
from demo_training.vocabulary import Vocabulary

_FILES = {
    "moshi_name": "model.safetensors",
    "tokenizer_name": "tokenizer.model",
    "mimi_name": "mimi.safetensors",
    "mimi_config_name": "mimi_config.json",
}


def published_tensors(module: Any) -> dict[str, Tensor]:
    """The `moshi` package holds each step's attention matrices apart; its files join them."""
    parts: dict[str, list[Tensor]] = defaultdict(list)
    for name, tensor in module.state_dict().items():
        layer, _, projection = name.partition(".self_attn.")
        if projection:
            fused = "in_proj_weight" if projection.startswith("in_") else "out_proj.weight"
            name = f"{layer}.self_attn.{fused}"
        parts[name].append(tensor)
    return {name: torch.cat(tensors) for name, tensors in parts.items()}


def write_checkpoint(
    folder: Path, config: dict[str, Any], lm: Any, vocabulary: Vocabulary, mimi: Any
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    greedy = {"temp": 0.0, "temp_text": 0.0}
    config = config | {"text_card": vocabulary.size, "lm_gen_config": greedy} | _FILES
    for name, values in (("config.json", config), (_FILES["mimi_config_name"], small_mimi.CONFIG)):
        (folder / name).write_text(json.dumps(values, indent=2) + "\n")
    (folder / _FILES["tokenizer_name"]).write_bytes(vocabulary.file)
    for key, module, dtype in (("moshi_name", lm, torch.bfloat16), ("mimi_name", mimi, torch.half)):
        tensors = {name: tensor.to(dtype) for name, tensor in published_tensors(module).items()}
        save_file(tensors, folder / _FILES[key])
        (folder / _FILES[key]).chmod(0o644)
