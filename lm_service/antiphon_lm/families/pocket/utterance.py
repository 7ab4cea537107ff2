"""One `Speak` stream, from its acceptance on: text comes in, and frames go out."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from antiphon.frames import FRAME_RATE
from antiphon.v1 import speech_pb2
from antiphon_lm.families.pocket.engine import SpokenLatent, TokenizedPiece, TtsEngine
from antiphon_lm.families.pocket.preprocessing import TextPreprocessor, is_short
from antiphon_lm.speaking import Exchange
from antiphon_lm.spoken_text.arriving import ArrivingText
from antiphon_runtime.scheduling.leases import Lease

_FRAMES_AHEAD = 2  # asked of the engine, so that its next step never waits for this loop


@dataclass(frozen=True)
class Utterance:
    """Speaks each piece of a `Speak` stream's text, and sends the frames."""

    exchange: Exchange
    config: speech_pb2.SpeakConfig
    preprocessor: TextPreprocessor
    engine: TtsEngine
    lease: Lease[None, SpokenLatent | None]

    async def speak(self, text: ArrivingText) -> None:
        resume = self.config.resume
        number, heard = resume.first_piece, resume.heard_frames
        async for written in text.pieces(resume.piece_start):
            piece, count = self.preprocessor.prepared(written), 0
            latents = self._say(piece.text, number) if piece.text else self._silence(piece.pause)
            async for latent in latents:
                if count >= heard:
                    await self._send(latent, None if count else piece.source)
                count += 1
            number, heard = number + 1, 0

    async def _say(self, text: str, number: int) -> AsyncIterator[list[float]]:
        """A piece's latents. With a seed, its noise depends only on that and on its number."""
        seed = [self.config.seed, number] if self.config.HasField("seed") else None
        noise = np.random.default_rng(seed)
        tail_frames = self.engine.config.variant.tail_frames or (5 if is_short(text) else 3)
        piece = TokenizedPiece(self.preprocessor.encode(text), tail_frames, noise)
        self.lease.prepare(partial(self.engine.begin, self.lease.slot, piece))
        for _ in range(1 + _FRAMES_AHEAD):
            self.lease.put(None)
        async for spoken in self.lease:
            if spoken is None:  # asked for before the last piece was known to be over
                continue
            yield spoken.latent.tolist()
            if spoken.is_last:
                return
            self.lease.put(None)

    async def _silence(self, seconds: float) -> AsyncIterator[list[float]]:
        for _ in range(max(1, round(seconds * FRAME_RATE))):
            yield [0.0] * self.engine.config.latent_size

    async def _send(self, latent: list[float], text: str | None) -> None:
        frame = speech_pb2.SpokenFrame(latent=latent, starts_piece=text is not None, text=text)
        await self.exchange.send(frame)
