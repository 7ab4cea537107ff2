"""Pocket TTS as the batcher's engine. A slot holds a voice, and speaks one piece after another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from antiphon.frames import Latent, frames_covering
from antiphon_lm.families.pocket.config import CONTEXT, MAX_TOKENS
from antiphon_lm.families.pocket.model import TtsModel, TtsState
from antiphon_runtime.scheduling.engine import Engine, Preparation
from antiphon_runtime.scheduling.prefill import chunk_size, warm_up_lengths
from antiphon_runtime.scheduling.stepper import StepperFactory, make_stepper, pool_size

_EARLIEST_END = 6  # frames
_USUAL_FILL = 0.25  # of the window, with a voice, a sentence and half its speech in it
_ONE_PASS = np.array([[0, 1]])  # the flow head's schedule for pass 0 of 1


def max_frames(tokens: int) -> int:
    """Where a piece is cut off if the model never ends it: 3 tokens a second, and 2 s to spare."""
    return frames_covering(tokens / 3 + 2)


LONGEST_VOICE = CONTEXT - MAX_TOKENS - max_frames(MAX_TOKENS)  # positions


@dataclass(eq=False)
class Voice:
    """A voice prompt: a recording's latents, or the KV cache that the engine computes from them.

    Both are kept on the host, so that no number of voices can fill a GPU.
    """

    positions: int
    latents: Tensor | None = None
    cache: list[Tensor] | None = None


@dataclass(frozen=True)
class SpeechOptions:
    voice: Voice
    temperature: float
    steps: int


@dataclass(frozen=True)
class TokenizedPiece:
    """A sentence, or as much of one as the model can speak in one go."""

    tokens: list[int]
    tail_frames: int  # frames still spoken once the model signals the end
    noise: np.random.Generator


@dataclass(frozen=True)
class SpokenLatent:
    latent: Latent
    is_last: bool


@dataclass
class _Progress:
    """How far a slot has got in its piece."""

    piece: TokenizedPiece
    previous: Latent
    frames: int = 0
    end: float = math.inf


class TtsEngine(Engine[SpeechOptions, None, SpokenLatent | None]):
    """Steps Pocket TTS for the batcher.

    An input frame is None. It only asks for the next latent of the piece that `begin` gave.
    """

    bulk_frames = 1
    window_frames = 1  # every piece starts again from its voice

    def __init__(self, model: TtsModel, slots: int, stepper: StepperFactory = make_stepper) -> None:
        device = model.placement.device
        self.slots = slots
        self.config = model.config
        self._model = model
        self._state = state = TtsState(model.config, pool_size(slots), model.placement)
        self._options: dict[int, SpeechOptions] = {}
        self._speaking: dict[int, _Progress] = {}
        for length in warm_up_lengths(device, min(chunk_size(device, alone=True), LONGEST_VOICE)):
            model.prefill(state, slots, torch.zeros(length, model.config.dim))
            state.attention.reset(slots)
        # Each pass of the flow head after the first is a step of its own, so that one graph serves
        # any number of passes.
        self._stepper = stepper(partial(model.step, state), slots, device)
        self._refiner = stepper(partial(model.refine, state), slots, device)
        latent = model.first_latent[None]
        self._stepper.warm_up(latent, latent, _ONE_PASS, max_rows=slots)
        self._refiner.warm_up(latent, _ONE_PASS, max_rows=slots)

    def reset(self, slot: int, options: SpeechOptions) -> Preparation | None:
        self._state.attention.reset(slot)
        self._options[slot] = options
        self._speaking.pop(slot, None)
        voice = options.voice
        return None if self._restore(slot, voice) else self._prefill_voice(slot, voice)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        piece = TokenizedPiece([0] * MAX_TOKENS, tail_frames=1, noise=np.random.default_rng(0))
        for slot in slots:
            self._options[slot] = SpeechOptions(Voice(positions=0), temperature=0, steps=1)
            self._state.attention.fill(slot, is_full * _USUAL_FILL)
            self._speaking[slot] = _Progress(piece, self._model.first_latent)
        return partial(self._draw, list(slots))

    def self_test(self, slot: int) -> None:
        """Unlike a rehearsal, it has a prefill too."""
        self._options[slot] = SpeechOptions(Voice(positions=0), temperature=0, steps=1)
        self.begin(slot, TokenizedPiece([0], tail_frames=1, noise=np.random.default_rng(0)))
        self.step([slot], [[None]])

    def begin(self, slot: int, piece: TokenizedPiece, alone: bool = True) -> bool:
        """Starts a piece: rewinds the slot to just its voice, and prefills the piece's text.

        With the slot and the piece bound, it is a `Preparation`.
        """
        self._state.attention.reset(slot, keep=self._options[slot].voice.positions)
        self._model.prefill(self._state, slot, self._model.embed_text(piece.tokens))
        self._speaking[slot] = _Progress(piece, self._model.first_latent)
        return True

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[None]]
    ) -> list[list[SpokenLatent | None]]:
        """Each slot's next latent, or None if its piece has ended and no other has begun."""
        active = [slot for slot in slots if slot in self._speaking]
        spoken = map(self._advance, active, *self._draw(active)) if active else ()
        answers = dict(zip(active, spoken, strict=True))
        return [[answers.get(slot)] for slot in slots]

    def _draw(self, slots: list[int]) -> tuple[Latent, Latent]:
        """Each slot's next latent, and the logit of its speech's end."""
        previous = np.array([self._speaking[slot].previous for slot in slots])
        noise = np.array([self._noise(slot) for slot in slots])
        schedule = np.array([[0, self._options[slot].steps] for slot in slots])
        latents, end_logits = self._stepper(slots, previous, noise, schedule)
        for step in range(1, schedule[:, 1].max() if self.config.flow_times else 1):
            schedule[:, 0], rows = step, np.flatnonzero(schedule[:, 1] > step)
            unfinished = [slots[row] for row in rows]
            (latents[rows],) = self._refiner(unfinished, latents[rows], schedule[rows])
        return latents, end_logits

    def _restore(self, slot: int, voice: Voice) -> bool:
        if voice.cache is not None:
            self._state.attention.restore(slot, voice.cache)
        return voice.cache is not None

    def _prefill_voice(self, slot: int, voice: Voice) -> Preparation:
        """The `Preparation` that computes a voice's KV cache from its latents."""
        assert voice.latents is not None
        inputs, done = self._model.embed_voice(voice.latents), 0

        def run_chunk(alone: bool) -> bool:
            nonlocal done
            if self._restore(slot, voice):  # another caller has just asked for the same
                return True
            chunk = slice(done, done := done + chunk_size(self._model.placement.device, alone))
            self._model.prefill(self._state, slot, inputs[chunk])
            if done >= voice.positions:
                snapshot = self._state.attention.snapshot(slot, voice.positions)
                voice.cache = [tensor.cpu() for tensor in snapshot]
            return voice.cache is not None

        return run_chunk

    def _noise(self, slot: int) -> Latent:
        noise = self._speaking[slot].piece.noise.standard_normal(self._model.config.latent_size)
        return (noise * math.sqrt(self._options[slot].temperature)).astype(np.float32)

    def _advance(self, slot: int, latent: Latent, end_logit: float) -> SpokenLatent:
        model, progress = self._model, self._speaking[slot]
        if progress.frames >= _EARLIEST_END and end_logit > model.config.variant.end_threshold:
            progress.end = min(progress.end, progress.frames + progress.piece.tail_frames)
        progress.previous, progress.frames = latent, progress.frames + 1
        is_last = progress.frames >= min(progress.end, max_frames(len(progress.piece.tokens)))
        if is_last:
            del self._speaking[slot]
        return SpokenLatent(latent * model.latent_deviation + model.latent_mean, is_last)
