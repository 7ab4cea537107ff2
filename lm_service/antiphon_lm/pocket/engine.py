"""Pocket TTS as the batcher's engine. A slot holds a voice, and speaks one piece after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from antiphon.frames import Latent, frames_covering
from antiphon_lm.pocket.config import CONTEXT
from antiphon_lm.pocket.model import TtsModel
from antiphon_lm.prefill import piece_size
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.seats import Preparation
from antiphon_runtime.stepper import StepperFactory, make_stepper, pool_size

MOST_TOKENS = 50  # in a piece; the model skips words of longer ones
_EARLIEST_END = 6  # frames


def most_frames(tokens: int) -> int:
    """Where a piece is cut off if the model never ends it: 3 tokens a second, and 2 s to spare."""
    return frames_covering(tokens / 3 + 2)


LONGEST_VOICE = CONTEXT - MOST_TOKENS - most_frames(MOST_TOKENS)  # positions


@dataclass(eq=False)
class Voice:
    """A recording's latents, or the cache that they lead to. The engine fills the cache in."""

    positions: int
    latents: Tensor | None = None
    cache: list[Tensor] | None = None


@dataclass(frozen=True)
class SpeechOptions:
    voice: Voice
    temperature: float
    steps: int


@dataclass(frozen=True)
class Piece:
    """As a frame, it starts a piece. None as a frame goes on with it."""

    tokens: list[int]
    tail_frames: int  # that are spoken from the model's end signal on
    noise: np.random.Generator


@dataclass(frozen=True)
class Spoken:
    latent: Latent
    is_last: bool


@dataclass
class _Progress:
    piece: Piece
    previous: Latent
    frames: int = 0
    end: float = math.inf


class TtsEngine:
    bulk_frames = 1

    def __init__(self, model: TtsModel, slots: int, stepper: StepperFactory = make_stepper) -> None:
        self.slots = slots
        self._model = model
        self._state = AttentionCache(model.config.attention, pool_size(slots), model.placement)
        self._options: dict[int, SpeechOptions] = {}
        self._speaking: dict[int, _Progress] = {}
        self._stepper = stepper(partial(model.step, self._state), slots, model.placement.device)
        latent = model.first_latent[None]
        self._stepper.warm_up(latent, latent, np.ones((1, 1), dtype=np.int64), most_rows=slots)

    def reset(self, slot: int, options: SpeechOptions) -> Preparation | None:
        self._state.reset(slot)
        self._options[slot] = options
        self._speaking.pop(slot, None)
        return (
            None
            if self._restore(slot, options.voice)
            else partial(self._listen, slot, options.voice)
        )

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[Piece | None]]
    ) -> list[list[Spoken | None]]:
        """An answer is None after a piece's last frame, until the next piece."""
        for slot, (piece,) in zip(slots, frames, strict=True):
            if piece is not None:
                self._begin(slot, piece)
        active, answers = [slot for slot in slots if slot in self._speaking], {}
        if active:
            previous = np.array([self._speaking[slot].previous for slot in active])
            noise = np.array([self._noise(slot) for slot in active])
            steps = np.array([[self._options[slot].steps] for slot in active])
            schedule = steps * (np.arange(steps.max()) < steps)
            latents, end_logits = self._stepper(active, previous, noise, schedule)
            answers = dict(
                zip(active, map(self._advance, active, latents, end_logits), strict=True)
            )
        return [[answers.get(slot)] for slot in slots]

    def _restore(self, slot: int, voice: Voice) -> bool:
        if voice.cache is not None:
            self._state.restore(slot, voice.cache)
        return voice.cache is not None

    @torch.inference_mode()
    def _listen(self, slot: int, voice: Voice, alone: bool) -> bool:
        if self._restore(slot, voice):  # another caller has just asked for the same
            return True
        assert voice.latents is not None
        start = int(self._state.positions[slot])
        end = start + piece_size(self._model.placement.device, alone)
        self._model.prefill(self._state, slot, self._model.embed_voice(voice.latents)[start:end])
        if end >= voice.positions:
            voice.cache = self._state.snapshot(slot)
        return voice.cache is not None

    @torch.inference_mode()
    def _begin(self, slot: int, piece: Piece) -> None:
        self._state.reset(slot, keep=self._options[slot].voice.positions)
        self._model.prefill(self._state, slot, self._model.embed_text(piece.tokens))
        self._speaking[slot] = _Progress(piece, self._model.first_latent)

    def _noise(self, slot: int) -> Latent:
        noise = self._speaking[slot].piece.noise.standard_normal(self._model.config.latent_size)
        return (noise * math.sqrt(self._options[slot].temperature)).astype(np.float32)

    def _advance(self, slot: int, latent: Latent, end_logit: float) -> Spoken:
        model, progress = self._model, self._speaking[slot]
        if progress.frames >= _EARLIEST_END and end_logit > model.config.variant.end_threshold:
            progress.end = min(progress.end, progress.frames + progress.piece.tail_frames)
        progress.previous, progress.frames = latent, progress.frames + 1
        is_last = progress.frames >= min(progress.end, most_frames(len(progress.piece.tokens)))
        if is_last:
            del self._speaking[slot]
        return Spoken(latent * model.latent_deviation + model.latent_mean, is_last)
