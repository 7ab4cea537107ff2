"""One `Speak` stream, from its acceptance on: text comes in, and frames go out."""

from collections.abc import AsyncIterator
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


class Utterance:
    """Speaks each piece of a `Speak` stream's text, and sends the frames."""

    def __init__(
        self,
        exchange: Exchange,
        config: speech_pb2.SpeakConfig,
        preprocessor: TextPreprocessor,
        engine: TtsEngine,
        lease: Lease[None, SpokenLatent | None],
    ) -> None:
        self._exchange = exchange
        self._config = config
        self._preprocessor = preprocessor
        self._engine = engine
        self._lease = lease
        self._seed = config.seed if config.HasField("seed") else None

    async def speak(self, text: ArrivingText) -> None:
        resume = self._config.resume
        number, heard = resume.first_piece, resume.heard_frames
        async for written in text.pieces(resume.piece_start):
            piece, count = self._preprocessor.prepared(written), 0
            latents = self._say(piece.text, number) if piece.text else self._silence(piece.pause)
            async for latent in latents:
                if count >= heard:
                    await self._send(latent, None if count else piece.source)
                count += 1
            number, heard = number + 1, 0

    async def _say(self, text: str, number: int) -> AsyncIterator[list[float]]:
        """The latents of the utterance's piece with this number, which with the seed fixes them."""
        noise = np.random.default_rng(None if self._seed is None else [self._seed, number])
        tail_frames = self._engine.config.variant.tail_frames or (5 if is_short(text) else 3)
        piece = TokenizedPiece(self._preprocessor.encode(text), tail_frames, noise)
        self._lease.prepare(partial(self._engine.begin, self._lease.slot, piece))
        for _ in range(1 + _FRAMES_AHEAD):
            self._lease.put(None)
        async for spoken in self._lease:
            if spoken is None:  # asked for before the last piece was known to be over
                continue
            yield spoken.latent.tolist()
            if spoken.is_last:
                return
            self._lease.put(None)

    async def _silence(self, seconds: float) -> AsyncIterator[list[float]]:
        for _ in range(max(1, round(seconds * FRAME_RATE))):
            yield [0.0] * self._engine.config.latent_size

    async def _send(self, latent: list[float], text: str | None) -> None:
        frame = speech_pb2.SpokenFrame(latent=latent, starts_piece=text is not None, text=text)
        await self._exchange.send(frame)
