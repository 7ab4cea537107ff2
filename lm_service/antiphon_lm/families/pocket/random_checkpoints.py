"""The published shapes of Pocket TTS, for `antiphon bench --random`."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

from antiphon_lm.families.pocket.checkpoint.codec import STRIDES
from antiphon_lm.families.pocket.checkpoint.detection import CODEC, LM
from antiphon_lm.families.pocket.checkpoint.files import stored_name
from antiphon_lm.families.pocket.checkpoint.variants import Variant
from antiphon_lm.families.pocket.config import TtsConfig
from antiphon_lm.random_weights import RandomTensors, train_tokenizer
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.layout import latent_shapes
from antiphon_runtime.checkpoint.writing import write_tensors


def write(layers: int, folder: Path, codec_only: bool = False) -> None:
    """One file holds the LM and the codec, so both are always written."""
    lm = TtsConfig(
        Variant("english"), dim=1024, layers=layers, heads=16, kv_heads=16, feedforward=4096,
        vocabulary=4000, text_dim=None, output_dim=None, latent_size=32, voice_size=32,
        has_voice_start=True, flow_dim=512, flow_blocks=6, flow_times=2,
    )  # fmt: skip
    stack = MimiConfig(strides=STRIDES, layers=2)
    halves = {LM: lm.shapes(), CODEC: latent_shapes(stack, stack, 32, 32)}
    shapes = {stored_name(half, name): s for half in halves for name, s in halves[half].items()}
    write_tensors(folder / "model.safetensors", RandomTensors(shapes, seed=0), torch.bfloat16)
    (folder / "tokenizer.model").write_bytes(train_tokenizer(lm.vocabulary))
    layer = {"cache": torch.randn(2, 1, 126, lm.heads, 64), "offset": torch.tensor([126])}  # 10 s
    layer["cache"][1] = 0  # random values would be refused, as those of other weights
    voice = {
        f"transformer.layers.{index}.self_attn/{part}": tensor.clone()
        for index in range(layers)
        for part, tensor in layer.items()
    }
    save_file(voice, folder / "voice.safetensors")


SHAPES = {"pocket-tts": partial(write, 6), "pocket-tts-24l": partial(write, 24)}
