"""Trains Mimi's encoder to tell digits apart and mark their edges, then fits its codebooks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from demo_training import small_mimi
from demo_training.corpus import Corpus, corpus_latents, recoloured
from demo_training.loop import Run, train
from demo_training.small_mimi import BANDS, CODEBOOK_DIM
from demo_training.turns import Spoken

_BATCH, _CROP_FRAMES = 24, 40
_UNSCORED_FRAMES = 6  # a crop may start inside a word
_NO_DIGIT, _UNKNOWN = 10, -100


def onset_frame(word: Spoken) -> int:
    """The first frame that holds enough of a word to notice it."""
    return int(word.start + 0.4)


def closing_frame(word: Spoken) -> int:
    """The first frame in which a word is sure to be over."""
    return int(word.end) + 1


def frame_labels(corpus: Corpus) -> tuple[Tensor, Tensor]:
    """Each frame's digit, and its flags [frames, 3]: a word is on, has begun, has closed."""
    digits, flags = np.full(corpus.frames, _NO_DIGIT), np.zeros((corpus.frames, 3), np.float32)
    for turn in corpus.turns:
        words = [word.shifted(turn.frames.start) for word in turn.words]
        for word in words:
            digits[int(word.start) : onset_frame(word) + 2] = _UNKNOWN
            flags[onset_frame(word) : closing_frame(word), 0] = 1
            flags[onset_frame(word), 1] = flags[closing_frame(word), 2] = 1
        for word in words:
            digits[min(onset_frame(word) + 2, closing_frame(word)) : closing_frame(word) + 1] = (
                word.digit
            )
    return torch.from_numpy(digits), torch.from_numpy(flags)


def train_encoder(corpus: Corpus, run: Run) -> Any:
    """Both halves of the quantiser must carry the labels, the acoustic half the spectrum too."""
    torch.manual_seed(run.seed)
    mimi = small_mimi.new_mimi()
    first_learned = mimi.encoder.model[8].conv.conv
    with (
        torch.no_grad()
    ):  # the same weight on each scale, so that it starts by reading log energies
        first_learned.weight.copy_(2 * first_learned.weight[:, ::8].repeat_interleave(8, dim=1) / 4)
    heads = nn.ModuleList(nn.Linear(CODEBOOK_DIM, size) for size in (14, 14 + 2 * BANDS))
    halves = [mimi.quantizer.rvq_first, mimi.quantizer.rvq_rest]
    digits, flags = frame_labels(corpus)

    def losses_of(chance: np.random.Generator) -> dict[str, Tensor]:
        starts = torch.from_numpy(chance.integers(corpus.frames - _CROP_FRAMES, size=_BATCH))
        scored = starts[:, None] + torch.arange(_UNSCORED_FRAMES, _CROP_FRAMES)
        features = small_mimi.compressed(recoloured(corpus.crops(starts, _CROP_FRAMES)))
        latents = small_mimi.latents(mimi, features)[:, :, _UNSCORED_FRAMES:]
        projected = [half.input_proj(latents).mT for half in halves]
        # The noise stands in for quantisation, and the penalty stops the signal outgrowing it.
        semantic, acoustic = (
            head(x + 0.3 * torch.randn_like(x)) for head, x in zip(heads, projected, strict=True)
        )
        labels = torch.cat([semantic, acoustic[:, :, :14]])
        spectrum = F.avg_pool1d(features.sum(2), 4).mT.reshape(_BATCH, _CROP_FRAMES, -1)
        return {
            "digit": F.cross_entropy(labels[:, :, :11].mT, digits[scored].repeat(2, 1)),
            "edges": 3
            * F.binary_cross_entropy_with_logits(labels[:, :, 11:], flags[scored].repeat(2, 1, 1)),
            "spectrum": 0.2 * F.mse_loss(acoustic[:, :, 14:], spectrum[:, _UNSCORED_FRAMES:] + 2),
            "size": 0.03 * torch.stack(projected).square().mean(),
        }

    train(run, nn.ModuleList([mimi, heads]), losses_of, rate=2e-3, slow=[first_learned.weight])
    torch.manual_seed(run.seed)
    _fit_codebooks(mimi.half().float(), corpus, digits)
    return mimi.half().float()  # as it will be stored, before any codes are made with it


@torch.no_grad()
def _fit_codebooks(mimi: Any, corpus: Corpus, digits: Tensor) -> None:
    """k-means on each residual in turn, over mostly speech: silence needs few codes."""
    chosen = torch.multinomial(
        torch.where(digits == _NO_DIGIT, 0.25, 1.0), min(40_000, len(digits))
    )
    latents = corpus_latents(mimi, corpus)[None, :, chosen]
    for half in (mimi.quantizer.rvq_first, mimi.quantizer.rvq_rest):
        residual = half.input_proj(latents)[0].T
        for layer in half.vq.layers:
            codebook = layer._codebook
            codebook._init_embedding(residual)
            # Sums over thousands of frames would overflow float16.
            codebook.embedding_sum /= codebook.cluster_usage[:, None]
            codebook.cluster_usage.fill_(1)
            residual = residual - codebook.decode(codebook.encode(residual))


@torch.no_grad()
def corpus_codes(mimi: Any, corpus: Corpus, versions: int) -> Tensor:
    """The corpus's codes [versions, frames, codebooks], each version differently recoloured."""

    def encode(latents: Tensor) -> Tensor:
        return torch.cat([mimi.quantizer.encode(x[None])[0].T for x in latents.split(4096, dim=1)])

    return torch.stack([encode(corpus_latents(mimi, corpus)).byte() for _ in range(versions)])
