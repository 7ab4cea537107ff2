"""The `config.toml` of Hibiki's Rust repositories, restated as a `config.json`."""

import tomllib
from pathlib import Path
from typing import Any

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.fields import Fields

_ACOUSTIC_DELAY = 2  # frames; the Rust program supplies it, not the file


def read_rust_config(path: Path) -> dict[str, Any]:
    try:
        fields = Fields(tomllib.loads(path.read_text("utf-8-sig")), path.name)
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot read {path} as TOML: {error}") from error
    model = fields.section("model")
    depformer = model.section("depformer")
    temporal, depth = model.section("transformer"), depformer.section("transformer")
    streams, spoken = model.integer("audio_codebooks"), depformer.integer("num_slices")
    model.ignore("text_in_vocab_size")
    temporal.require(positional_embedding="Rope")
    depth.require(positional_embedding="None")
    depth.ignore("context", "max_period")
    config = {
        **{key: fields.text(key) for key in ("moshi_name", "mimi_name", "tokenizer_name")},
        **_stack(temporal, ""),
        **_stack(depth, "depformer_"),
        **_conditioner(model.section("conditioners").section("description")),
        "model_type": "hibiki",
        "context": temporal.integer("context"),
        "max_period": temporal.number("max_period"),
        "text_card": model.integer("text_out_vocab_size"),
        "card": model.integer("audio_vocab_size") - 1,
        "n_q": streams,
        "dep_q": spoken,
        "delays": [0, *(_ACOUSTIC_DELAY * (n not in (0, spoken)) for n in range(streams))],
        "depformer_low_rank_embeddings": depformer.integer("low_rank_embeddings", 0, least=0),
        "lm_gen_config": {"temp_text": 0.8},
    }
    fields.finish()
    return config


def _stack(fields: Fields, prefix: str) -> dict[str, int]:
    dim, feedforward = fields.integer("d_model"), fields.integer("dim_feedforward")
    fields.require(
        causal=True, norm_first=True, bias_ff=False, bias_attn=False, gating="silu",
        norm="RmsNorm", kv_repeat=1, use_conv_block=False, conv_layout=False,
    )  # fmt: skip
    fields.ignore("conv_kernel_size", "use_conv_bias", "max_seq_len")
    return {
        f"{prefix}dim": dim,
        f"{prefix}num_heads": fields.integer("num_heads"),
        f"{prefix}num_layers": fields.integer("num_layers"),
        # Rust writes 4 * dim for what PyTorch calls 4.125 * dim.
        f"{prefix}dim_feedforward": 33 * dim // 8 if feedforward == 4 * dim else feedforward,
    }


def _conditioner(fields: Fields) -> dict[str, Any]:
    fields.require(type="Lut")
    table = {
        "n_bins": fields.integer("n_bins"),
        "dim": fields.integer("dim"),
        "possible_values": list(fields.texts("possible_values")),
    }
    return {
        "conditioners": {"description": {"type": "lut", "lut": table}},
        "fuser": {"sum": ["description"]},
    }
