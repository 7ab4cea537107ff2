"""The latent codec's two directions as the batcher's engines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from antiphon.frames import Latent, Samples, silence
from antiphon_codec.families.pocket.model import LatentMimi
from antiphon_codec.network.engine import CodecEngine
from antiphon_codec.network.stacks import EncoderStack
from antiphon_runtime.scheduling.stepper import make_stepper

_FADE_IN = np.linspace(0, 1, 120, dtype=np.float32)


@dataclass(frozen=True)
class LatentFrame:
    latent: Latent
    starts_piece: bool


class VoiceEncoder(CodecEngine[Samples, Latent]):
    """Turns the recording of a voice that is being cloned into latents."""

    def __init__(self, stack: EncoderStack, slots: int) -> None:
        super().__init__(stack, stack, slots, make_stepper)
        self._warm_up(silence(1))

    def step(self, slots: Sequence[int], frames: Sequence[Sequence[Samples]]) -> list[list[Latent]]:
        (latents,) = self._stepper(slots, np.array(frames))
        return [list(row) for row in latents]


class LatentDecoder(CodecEngine[LatentFrame, Samples]):
    def __init__(self, mimi: LatentMimi, slots: int) -> None:
        super().__init__(mimi.decoder, mimi.decode, slots, make_stepper)
        self._blank = LatentFrame(np.zeros(mimi.latent_size, dtype=np.float32), starts_piece=False)
        self._warm_up(self._blank.latent)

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
