"""The latent codec's two directions as the batcher's engines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from antiphon.frames import Latent, Samples, silence
from antiphon_codec.families.pocket.model import LatentMimi
from antiphon_codec.network.stacks import MAX_STEP_FRAMES, EncoderStack, step_sizes
from antiphon_runtime.scheduling.engine import Rehearsing
from antiphon_runtime.scheduling.stepper import StepperFactory, make_stepper, pool_size

_FADE_IN = np.linspace(0, 1, 120, dtype=np.float32)


@dataclass(frozen=True)
class LatentFrame:
    latent: Latent
    starts_piece: bool


class VoiceEncoder:
    """Turns the recording of a voice that is being cloned into latents."""

    bulk_frames = MAX_STEP_FRAMES

    def __init__(self, stack: EncoderStack, slots: int, device: torch.device) -> None:
        self.slots = slots
        self._state = state = stack.new_state(pool_size(slots))
        self._stepper = make_stepper(lambda rows, pcm: (stack(state, rows, pcm),), slots, device)
        for frames, rows in step_sizes(slots):
            self._stepper.warm_up(silence(frames)[None], max_rows=rows)

    def reset(self, slot: int, options: None) -> None:
        self._state.reset(slot)

    def self_test(self, slot: int) -> None:
        self._state.reset(slot)
        self.step([slot], [list(silence(1))])

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Samples]]) -> list[list[Latent]]:
        (latents,) = self._stepper(slots, np.array(frames))
        return [list(row) for row in latents]


class LatentDecoder(Rehearsing):
    bulk_frames = MAX_STEP_FRAMES

    def __init__(
        self, mimi: LatentMimi, slots: int, stepper: StepperFactory = make_stepper
    ) -> None:
        self.slots = slots
        self._state = state = mimi.decoder.new_state(pool_size(slots))
        self.window_frames = state.window_frames
        self._stepper = stepper(
            lambda rows, latents: (mimi.decode(state, rows, latents),), slots, mimi.placement.device
        )
        self._zeros = np.zeros((1, MAX_STEP_FRAMES, mimi.config.latent_size), dtype=np.float32)
        for frames, rows in step_sizes(slots):
            self._stepper.warm_up(self._zeros[:, :frames], max_rows=rows)

    def reset(self, slot: int, options: None) -> None:
        self._state.reset(slot)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        self._state.rehearse(slots, is_full)
        return lambda: self.step(slots, [[LatentFrame(self._zeros[0, 0], False)]] * len(slots))

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[LatentFrame]]
    ) -> list[list[Samples]]:
        if any(frame.starts_piece for row in frames for frame in row[1:]):
            half = len(frames[0]) // 2  # a slot can only be reset between steps
            early = self.step(slots, [row[:half] for row in frames])
            late = self.step(slots, [row[half:] for row in frames])
            return [first + second for first, second in zip(early, late, strict=True)]
        starting = [index for index, row in enumerate(frames) if row[0].starts_piece]
        for index in starting:
            self._state.reset(slots[index])
        latents = np.array([[frame.latent for frame in row] for row in frames])
        (pcm,) = self._stepper(slots, latents)
        pcm[~latents.any(axis=-1)] = 0  # a latent of zeros stands for silence
        pcm[starting, 0, : len(_FADE_IN)] *= _FADE_IN
        return [list(row) for row in pcm]
