"""The published shapes of Moshi's relatives, and a small one, for `antiphon bench --random`."""

from functools import partial
from typing import Any

from antiphon_lm.backbone.random_checkpoints import write_checkpoint
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.manifest import ARCHITECTURE, MOSHI_7B
from antiphon_runtime.checkpoint.mimi.config import MimiConfig

SMALL_MIMI = MimiConfig(
    dim=32, filters=4, layers=2, heads=2, feedforward=64, context=10, codebook_size=64,
    codebook_dim=8,
).as_kyutai()  # fmt: skip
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
STT_2B = STT_1B | {
    "num_heads": 32,
    "num_layers": 48,
    "context": 375,
    "text_card": 4000,
    "extra_heads_num_heads": 0,
    "stt_config": {"audio_delay_seconds": 2.5, "audio_silence_prefix_seconds": 1.0},
}
HIBIKI_1B: dict[str, Any] = {
    **MOSHI_7B,
    **ARCHITECTURE,
    "model_type": "hibiki",
    "dim": 2048,
    "num_heads": 16,
    "num_layers": 16,
    "context": 500,
    "text_card": 48_000,
    "delays": [0, *([0] + [2] * 7) * 2],
}
HIBIKI_2B = HIBIKI_1B | {
    "dim": 2560,
    "num_heads": 20,
    "num_layers": 24,
    "context": 1500,
    "n_q": 32,
    "dep_q": 16,
    "delays": [0, *([0] + [2] * 15) * 2],
    "depformer_num_layers": 4,
    "depformer_dim_feedforward": 3072,
    "depformer_low_rank_embeddings": 128,
    "depformer_weights_per_step_schedule": [*range(8), *[8] * 8],
}
HIBIKI_ZERO = HIBIKI_1B | {
    "num_layers": 28,
    "hidden_scale": 6,
    "context": 3000,
    "max_period": 20_000,
    "positional_embedding": "rope_concat",
    "kv_repeat": 2,
    "depformer_kv_repeat": 1,
    "depformer_norm": "layer_norm",
    **{key: HIBIKI_2B[key] for key in ("n_q", "dep_q", "delays")},
    "depformer_weights_per_step_schedule": [*range(8), *[8] * 8],
}

write = partial(write_checkpoint, LmConfig.of)
SHAPES = {
    "small": partial(write, SMALL_MOSHI, mimi=SMALL_MIMI),
    "moshi-7b": partial(write, None),
    "personaplex-7b": partial(write, {"model_type": "personaplex"}),
    "stt-1b": partial(write, STT_1B),
    "stt-2.6b": partial(write, STT_2B),
    "hibiki-1b": partial(write, HIBIKI_1B),
    "hibiki-2b": partial(write, HIBIKI_2B),
    "hibiki-zero-3b": partial(write, HIBIKI_ZERO),
}
