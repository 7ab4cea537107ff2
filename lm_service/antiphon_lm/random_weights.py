"""Seeded random weights and a made-up tokenizer, for benchmarks."""

import io
import math
import re

import sentencepiece
import torch

from antiphon_runtime.checkpoint.layouts import Shapes

_NOISE_POOL = 1 << 22  # larger tensors repeat their values: drawing billions would take minutes


class RandomTensors:
    """A `TensorSource` of seeded random weights.

    They are scaled to keep signals near 1, and no tensor has a neutral value that could hide a bug.
    """

    name = "random weights"

    def __init__(self, shapes: Shapes, seed: int, dtype: torch.dtype = torch.float32) -> None:
        self.shapes = shapes
        self._generator = torch.Generator().manual_seed(seed)
        self._dtype = dtype

    def read(self, name: str) -> torch.Tensor:
        size = math.prod(shape := self.shapes[name])
        mean, deviation = _distribution(name, shape)
        noise = torch.randn(min(size, _NOISE_POOL - 1), generator=self._generator)
        values = (mean + deviation * noise).to(self._dtype)
        copies, rest = divmod(size, len(values))
        return torch.cat([values] * copies + [values[:rest]]).view(shape)


def _distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if name.endswith("out_eos.bias"):
        return -20, 0  # the model never signals an end, so each piece runs to its limit
    if re.search(r"(alpha|(norm\d?|norm_cross|in_ln)\.weight|_initialized|emb_std)$", name):
        return 1, 0.1
    if name.endswith("cluster_usage"):
        return 2, 0.3
    if name.endswith(".scale"):
        return 0.3, 0.05
    if len(shape) == 1:
        return 0, 0.02
    if name.endswith("embedding_sum") or "emb." in name:
        return 0, 0.3
    if "convtr" in name:
        return 0, (2 * shape[0] if shape[1] > 1 else 2) ** -0.5
    gain = 0.05 if shape[0] == 1 else 8 if shape[1] == 1 else 1  # audio is well below full scale
    return 0, gain * math.prod(shape[1:]) ** -0.5


def train_tokenizer(size: int) -> bytes:
    """A SentencePiece model with Moshi's special ids, byte tokens, and made-up words."""
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = (a + b + c for a in ["", *syllables] for b in syllables for c in syllables)
    special, byte_tokens, letters = 4, 256, 3  # the letters are "a", "b" and the space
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
            for index in range(size - special - byte_tokens - letters)
        ],
        minloglevel=2,
    )
    return model.getvalue()
