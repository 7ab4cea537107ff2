"""`ptts`, a Rust engine, on a Pocket TTS checkpoint."""

import json
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, normalizers

from antiphon.atomic_files import atomic_folder

# These only make voices, and have other shapes in the variants that it knows.
_LEFT_OUT = ("mimi.encoder", "mimi.downsample", "flow_lm.bos_before", "flow_lm.speaker_proj")


def load(model: Path, threads: int) -> Any:
    """Its LM is in q8_0. Its decoder has only a float32 form."""
    import ptts

    ptts.set_num_threads(threads)
    return ptts.TTS(str(_folder(model)), lang="none", quant="q8_0")


def convert(model: Path, voice_frames: int) -> None:
    """Writes the checkpoint beside itself in the engine's layout, unless that is there already."""
    if _folder(model).exists():
        return
    config = _config(yaml.safe_load((model / "reference.yaml").read_bytes()))
    tensors = load_file(model / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(_LEFT_OUT)}
    generator = torch.Generator().manual_seed(0)
    voice = torch.randn(1, voice_frames, config["flow_lm"]["d_model"], generator=generator)
    with atomic_folder(_folder(model)) as folder:
        (folder / "config.json").write_text(json.dumps(config))
        save_file(kept, folder / "model.safetensors")
        save_file({"emb": voice}, folder / "default-voice.safetensors")
        _tokenizer(model / "tokenizer.model").save(str(folder / "tokenizer.json"))


def _folder(model: Path) -> Path:
    return model.with_name(f"{model.name}-ptts")


def _config(upstream: dict[str, Any]) -> dict[str, Any]:
    lm, mimi = upstream["flow_lm"], upstream["mimi"]
    stack, table = lm["transformer"], lm["lookup_table"]
    return {
        "lsd_decode_steps": 1,
        "eos_threshold": -4.0,
        "flow_lm": {
            **stack,
            **{f"flow_{key}": value for key, value in lm["flow"].items()},
            "dim_feedforward": stack["hidden_scale"] * stack["d_model"],
            "n_bins": table["n_bins"],
            "lut_dim": table["dim"],
            "ldim": mimi["quantizer"]["dimension"],
        },
        "mimi": {
            **mimi["seanet"],
            **{key: mimi[key] for key in ("sample_rate", "frame_rate")},
            **{f"quantizer_{key}": value for key, value in mimi["quantizer"].items()},
            **{f"transformer_{key}": value for key, value in mimi["transformer"].items()},
            "transformer_max_period": 10_000,
        },
    }


def _tokenizer(path: Path) -> Any:
    """A SentencePiece model as a `tokenizers` one, which gives the same tokens."""
    pieces, space = SentencePieceProcessor(str(path)), "\N{LOWER ONE EIGHTH BLOCK}"
    vocabulary = [(pieces.id_to_piece(n), pieces.get_score(n)) for n in range(len(pieces))]
    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=0, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(space), normalizers.Replace(" ", space)]
    )
    return tokenizer
