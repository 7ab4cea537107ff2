"""Writes a checkpoint with seeded random weights, in the published layout. Its output is noise.

python tools/random_model.py small build/random-model
"""

import argparse
import io
import json
import math
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from safetensors.torch import save_file

from antiphon_codec import layout as codec_layout
from antiphon_codec.config import MimiConfig
from antiphon_lm import layout as lm_layout
from antiphon_lm.config import LmConfig
from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.checkpoint.manifest import ARCHITECTURE, MOSHI_7B, Manifest

SMALL_MIMI: dict[str, Any] = {
    "sample_rate": 24_000,
    "channels": 1,
    "frame_rate": 12.5,
    "seanet": {
        "dimension": 32,
        "causal": True,
        "n_filters": 4,
        "n_residual_layers": 1,
        "kernel_size": 7,
        "residual_kernel_size": 3,
        "last_kernel_size": 3,
        "pad_mode": "constant",
        "ratios": [8, 6, 5, 4],
    },
    "quantizer": {
        "dimension": 8,
        "n_q": 32,
        "bins": 64,
        "input_dimension": 32,
        "output_dimension": 32,
    },
    "transformer": {
        "d_model": 32,
        "num_heads": 2,
        "num_layers": 2,
        "causal": True,
        "layer_scale": 0.01,
        "context": 10,
        "conv_layout": True,
        "positional_embedding": "rope",
        "dim_feedforward": 64,
        "input_dimension": 32,
        "output_dimensions": [32],
    },
}
SMALL_MOSHI: dict[str, Any] = {
    **MOSHI_7B,
    **ARCHITECTURE,
    "dim": 64,
    "num_heads": 4,
    "num_layers": 2,
    "context": 12,
    "text_card": 320,
    "card": 64,
    "depformer_dim": 32,
    "depformer_num_heads": 2,
    "depformer_num_layers": 2,
}
STT_1B: dict[str, Any] = {
    **ARCHITECTURE,
    "model_type": "stt",
    "dim": 2048,
    "num_heads": 16,
    "num_layers": 16,
    "hidden_scale": 4.125,
    "context": 750,
    "max_period": 100_000,
    "text_card": 8000,
    "card": 2048,
    "n_q": 32,
    "dep_q": 0,
    "delays": [0] * 33,
    "extra_heads_num_heads": 4,
    "lm_gen_config": {"temp": 0, "temp_text": 0},
    "stt_config": {"audio_delay_seconds": 0.5},
}
# The LM's and Mimi's configurations. None leaves the file out, as the real repository does.
PRESETS: dict[str, tuple[dict[str, Any] | None, dict[str, Any] | None]] = {
    "small": (SMALL_MOSHI, SMALL_MIMI),
    "moshi-7b": (None, None),
    "personaplex-7b": ({"model_type": "personaplex"}, None),
    "stt-1b": (STT_1B, None),
}
_NOISE_POOL = 1 << 24  # larger tensors repeat their values: drawing billions would take minutes


def write_checkpoint(
    folder: Path,
    lm: dict[str, Any] | None,
    mimi: dict[str, Any] | None,
    seed: int = 0,
    *,
    codec_only: bool = False,
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if mimi is not None:
        (folder / "mimi_config.json").write_text(json.dumps(mimi, indent=2))
        lm = {
            **(lm or MOSHI_7B),
            "mimi_name": "mimi.safetensors",
            "mimi_config_name": "mimi_config.json",
            "tokenizer_name": "tokenizer.model",
        }
    if lm is not None:
        (folder / "config.json").write_text(json.dumps(lm, indent=2))
    manifest = Manifest.open(str(folder))
    mimi_shapes = codec_layout.tensor_shapes(MimiConfig.of(manifest))
    save_file(random_tensors(mimi_shapes, torch.float32, seed), folder / manifest.mimi_file.name)
    if not codec_only:
        config = LmConfig.parse(manifest.config, manifest.config_source)
        (folder / manifest.tokenizer_file.name).write_bytes(train_tokenizer(config.text_vocabulary))
        tensors = random_tensors(lm_layout.tensor_shapes(config), torch.bfloat16, seed)
        save_file(tensors, folder / manifest.lm_file.name)
    return folder


def random_tensors(shapes: Shapes, dtype: torch.dtype, seed: int) -> dict[str, torch.Tensor]:
    """Scaled to keep signals near 1, with no tensor at a neutral value that could hide a bug."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, shape in shapes.items():
        size = math.prod(shape)
        mean, deviation = _distribution(name, shape)
        noise = torch.randn(min(size, _NOISE_POOL - 1), generator=generator)
        values = (mean + deviation * noise).to(dtype)
        tensors[name] = torch.cat([values] * (size // len(values)) + [values[: size % len(values)]])
        tensors[name] = tensors[name].view(shape)
    return tensors


def _distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if name.endswith(("alpha", "norm1.weight", "norm2.weight", "_initialized")):
        return 1, 0.1
    if name.endswith("cluster_usage"):
        return 2, 0.3
    if name.endswith(".scale"):
        return 0.3, 0.05
    if name.endswith(".bias"):
        return 0, 0.02
    if name.endswith("embedding_sum") or "emb." in name:
        return 0, 0.3
    if "convtr" in name:
        return 0, (2 * shape[0] if shape[1] > 1 else 2) ** -0.5
    gain = 0.05 if shape[0] == 1 else 8 if shape[1] == 1 else 1  # audio is well below full scale
    return 0, gain * math.prod(shape[1:]) ** -0.5


def train_tokenizer(size: int) -> bytes:
    """A SentencePiece model with Moshi's special ids, byte pieces, and made-up words."""
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = (a + b + c for a in ["", *syllables] for b in syllables for c in syllables)
    special, byte_pieces, letters = 4, 256, 3  # the letters are "a", "b" and the space
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]),
        model_writer=model,
        model_type="char",
        vocab_size=size,
        pad_id=3,
        byte_fallback=True,
        user_defined_symbols=[
            ("\N{LOWER ONE EIGHTH BLOCK}" if index % 3 else "") + next(words)
            for index in range(size - special - byte_pieces - letters)
        ],
        minloglevel=2,
    )
    return model.getvalue()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_checkpoint(arguments.folder, *PRESETS[arguments.preset], arguments.seed)
