"""Upstream's Pocket TTS with seeded random weights, saved as a checkpoint that we load too."""

import io
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import yaml
from safetensors.torch import load_file, save_file

_WORDS = (
    "the quick brown fox jumps over a lazy dog and then runs back home to tell everyone what it "
    "has seen on its long way through those green hills hello world"
)


def write_checkpoint(folder: Path, variant: str, *, full_size: bool, seed: int = 0) -> Path:
    """The folder should have the variant's name, which is all that tells us some settings."""
    from pocket_tts import TTSModel
    from pocket_tts.utils.config import CONFIGS_DIR

    folder.mkdir(parents=True, exist_ok=True)
    pieces = _write_tokenizer(folder / "tokenizer.model")
    config = yaml.safe_load((CONFIGS_DIR / f"{variant}.yaml").read_bytes())
    config = {key: value for key, value in config.items() if not key.startswith("weights_path")}
    tokenizer = {"tokenizer": "sentencepiece", "tokenizer_path": str(folder / "tokenizer.model")}
    config["flow_lm"]["lookup_table"] |= tokenizer | {"n_bins": pieces}
    if not full_size:
        _shrink(config)
    (folder / "reference.yaml").write_text(yaml.safe_dump(config))
    generator = torch.Generator().manual_seed(seed)
    tensors = TTSModel.load_model(config=folder / "reference.yaml").state_dict()
    for name, tensor in tensors.items():
        if not name.endswith("freqs"):
            tensor.normal_(*_distribution(name, tensor), generator=generator)
    save_file(tensors, folder / "model.safetensors")
    return folder


def load_reference(folder: Path) -> Any:
    from pocket_tts import TTSModel

    model = TTSModel.load_model(config=folder / "reference.yaml")
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.eval()


def _distribution(name: str, tensor: torch.Tensor) -> tuple[float, float]:
    if name.endswith("out_eos.bias"):
        return -20, 0  # every piece runs to its limit, so that lengths are known
    if "bos_" in name or ("embed.weight" in name and "cond_" not in name):
        return 0, 1
    if tensor.ndim > 1:
        return 0, 0.7 / tensor[0].numel() ** 0.5
    return (0, 0.05) if name.endswith(("bias", "mean")) else (1, 0.1)


def _shrink(config: dict[str, Any]) -> None:
    """Heads keep their size, which a checkpoint does not record."""
    lm, mimi = config["flow_lm"], config["mimi"]
    lm["transformer"]["num_layers"] = 3
    lm["flow"] |= {"dim": 40, "depth": 3}
    if not lm["transformer"].get("attn_dim"):
        lm["transformer"] |= {"d_model": 192, "num_heads": 3}
        lm["lookup_table"]["dim"] = 192
    mimi["seanet"] |= {"dimension": 64, "n_filters": 6}
    mimi["transformer"] |= {"d_model": 64, "num_heads": 1, "dim_feedforward": 80}
    mimi["transformer"] |= {"input_dimension": 64, "output_dimensions": [64]}
    mimi["inner_dim"] = min(mimi["inner_dim"], 64)
    if "decoder_seanet" not in mimi:
        mimi["outer_dim"] = mimi["quantizer"]["output_dimension"] = 64


def _write_tokenizer(path: Path) -> int:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([_WORDS, _WORDS.title()]),
        model_writer=model,
        vocab_size=400,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=[
            *".!?,;:",
            *(f"\N{LOWER ONE EIGHTH BLOCK}{w}" for w in dict.fromkeys(_WORDS.split())),
        ],
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    return int(sentencepiece.SentencePieceProcessor(str(path)).get_piece_size())
