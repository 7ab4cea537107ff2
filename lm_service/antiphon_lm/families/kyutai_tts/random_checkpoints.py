"""The published shapes of Kyutai TTS, for `antiphon bench --random`."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from antiphon_lm.backbone.random_checkpoints import write_checkpoint
from antiphon_lm.families.kyutai_tts.config import LONGEST_EMBEDDING, KyutaiConfig
from antiphon_runtime.checkpoint.manifest import ARCHITECTURE, MOSHI_7B

TTS_0_75B: dict[str, Any] = {
    **MOSHI_7B,
    **ARCHITECTURE,
    "model_type": "tts",
    "dim": 1024,
    "num_heads": 16,
    "num_layers": 24,
    "context": 500,
    "text_card": 8000,
    "text_card_out": 5,
    "n_q": 16,
    "dep_q": 16,
    "delays": [0, 0, *[2] * 15],
    "depformer_num_layers": 4,
    "depformer_dim_feedforward": 3072,
    "depformer_low_rank_embeddings": 128,
    "depformer_weights_per_step_schedule": [*range(8), *[8] * 8],
    "demux_second_stream": True,
    "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
    "model_id": {"sig": "0a1b2c3d", "epoch": 1},
    "conditioners": {},
    "fuser": {"sum": [], "cross": []},
}


def _look_up(dim: int, *values: str) -> dict[str, Any]:
    table = {"n_bins": len(values), "dim": dim, "tokenizer": "noop", "possible_values": [*values]}
    return {"type": "lut", "lut": table}


TTS_1_6B = TTS_0_75B | {
    "dim": 2048,
    "num_layers": 16,
    "text_card_out": None,
    "n_q": 32,
    "dep_q": 32,
    "delays": [0, 0, *[2] * 31],
    "depformer_weights_per_step_schedule": [*range(8), *[8] * 8, *[9] * 8, *[10] * 8],
    "cross_attention": True,
    "conditioners": {
        "speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}},
        "cfg": _look_up(16, *(str(halves / 2) for halves in range(2, 9))),
        "control": _look_up(2048, "ok"),
    },
    "fuser": {
        "sum": ["control", "cfg"],
        "cross": ["speaker_wavs"],
        "cross_attention_pos_emb": True,
    },
}


def write(
    values: dict[str, Any], folder: Path, codec_only: bool = False, seed: int = 0, **more: Any
) -> None:
    """Writes the checkpoint, and eight voices if it takes embeddings."""
    config, generator = KyutaiConfig.parse(values, "a shape"), torch.Generator().manual_seed(seed)
    write_checkpoint(lambda _: config, values, folder, codec_only, seed=seed, **more)
    for number in range(8 if config.voice_dim else 0):
        (folder / "voices").mkdir(exist_ok=True)
        voice = torch.randn(1, config.voice_dim, LONGEST_EMBEDDING, generator=generator)
        name = f"voices/voice-{number}.{config.sig}@{config.epoch}.safetensors"
        save_file({"speaker_wavs": voice}, folder / name)


SHAPES = {"tts-1.6b": partial(write, TTS_1_6B), "tts-0.75b": partial(write, TTS_0_75B)}
