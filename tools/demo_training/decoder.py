"""Trains Mimi's decoder to speak the model's own voice."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from antiphon.frames import FRAME_SAMPLES, Samples
from demo_training.loop import Run, train
from demo_training.voices import SLOT_FRAMES

SILENT = 10 * SLOT_FRAMES  # the number of the silent frame, after those of the digits
_BATCH, _FRAMES, _UTTERANCES = 4, 28, 1000


@dataclass(frozen=True)
class OwnVoice:
    """Every frame that the model can say. Frame n of digit d has the number d * SLOT_FRAMES + n."""

    audio: Tensor  # [number, 1920]
    codes: Tensor  # [number, codebooks], as each digit is encoded after silence

    @classmethod
    @torch.no_grad()
    def encode(cls, mimi: Any, slots: Samples) -> Self:
        audio = F.pad(torch.from_numpy(slots), (0, 0, 40, 0))
        codes = mimi.encode(audio.view(10, 1, -1)).mT

        def numbered(frames: Tensor) -> Tensor:
            return torch.cat([frames[:, -SLOT_FRAMES:].flatten(0, 1), frames[:1, -SLOT_FRAMES - 1]])

        return cls(numbered(audio), numbered(codes))


def train_decoder(mimi: Any, voice: OwnVoice, run: Run) -> None:
    """Half of each batch has the codes that the LM speaks, and half those the encoder gives."""
    script = np.random.default_rng(run.seed)
    utterances = torch.tensor([_utterance(script) for _ in range(_UTTERANCES)])
    with torch.no_grad():
        encoded = torch.cat(
            [mimi.encode(voice.audio[some].view(len(some), 1, -1)) for some in utterances.split(4)]
        )
    projections = [half.output_proj for half in (mimi.quantizer.rvq_first, mimi.quantizer.rvq_rest)]
    model = nn.ModuleList([*projections, mimi.upsample, mimi.decoder_transformer, mimi.decoder])

    def losses_of(chance: np.random.Generator) -> dict[str, Tensor]:
        chosen = torch.from_numpy(chance.integers(_UTTERANCES, size=_BATCH // 2))
        spoken = torch.tensor([_utterance(chance) for _ in chosen])
        codes = torch.cat([voice.codes[spoken].mT, encoded[chosen]])
        target = voice.audio[torch.cat([spoken, utterances[chosen]])].view(
            -1, _FRAMES * FRAME_SAMPLES
        )
        audio = mimi.decode(codes)[:, 0]
        return {
            "waveform": 20 * F.l1_loss(audio, target),
            "spectrum": 4 * F.l1_loss(_spectrum(audio), _spectrum(target)),
        }

    train(run, model, losses_of, rate=2e-3)


def _utterance(chance: np.random.Generator) -> list[int]:
    """Frame numbers: digits, silences, and digits cut short as by an interruption."""
    numbers: list[int] = []
    while len(numbers) < _FRAMES:
        first = SLOT_FRAMES * int(chance.integers(10))
        if chance.random() < 0.85:
            numbers += range(first, first + SLOT_FRAMES)
        else:
            numbers += range(first, first + chance.integers(SLOT_FRAMES) * chance.integers(2))
            numbers += [SILENT] * chance.choice([2, 6, 30])
    return numbers[:_FRAMES]


def _spectrum(audio: Tensor) -> Tensor:
    """Root magnitudes, so that quiet consonants count beside loud vowels."""
    bins = torch.stft(audio, 512, 256, window=torch.hann_window(512), return_complex=True)
    return (torch.view_as_real(bins).square().sum(-1) + 1e-4) ** 0.25
