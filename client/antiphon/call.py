"""One call: its streams on both services, joined end to end."""

import contextlib
import math
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from antiphon.codec_links import Decoder, Encoder
from antiphon.errors import Unavailable
from antiphon.frames import Samples, silence
from antiphon.generator_link import Generator
from antiphon.options import random_seed
from antiphon.persona import Persona
from antiphon.pipeline import Item, Pipeline
from antiphon.replicas import Reachable, persist
from antiphon.results import Chunk
from antiphon.rpc import Connection
from antiphon.steering import Helm
from antiphon.v1 import lm_pb2
from antiphon.v1.common_pb2 import CodeFrame


@dataclass(frozen=True)
class CallOptions:
    config: lm_pb2.GenerateConfig
    persona: Persona | None
    max_frames: int | None


class Call:
    """microphone -> Encode -> Generate -> Decode -> speaker"""

    info: lm_pb2.LmServiceGetInfoResponse
    _lm: Reachable
    _generator: Generator

    def __init__(
        self,
        pipeline: Pipeline,
        options: CallOptions,
        helm: Helm | None = None,
        one_way: bool = False,
    ) -> None:
        self._pipeline = pipeline
        self._options = options
        self._helm = helm
        self._one_way = one_way
        self._encoder: Encoder | None = None  # None if one-way
        self._decoder: Decoder | None = None  # None if the model does not speak
        self._muted_chunks: set[int] = set()
        self._steered = 0  # text tokens, which is the index of the chunk that the next is for
        self._end_of_input = math.inf  # the index of a translation's frame that says so

    async def open(self, codec: Reachable, lm: Reachable) -> Self:
        """Takes a slot for each stream, the LM's first as it is the scarcest."""
        pipeline, self._lm = self._pipeline, lm
        self._generator = await Generator(pipeline, lm, partial(self._configure, codec)).open()
        info = self.info
        if not self._one_way:
            self._encoder = await Encoder(pipeline, codec, info.input_codebooks, info).open()
        if info.output_codebooks:
            self._decoder = await Decoder(pipeline, codec, info.output_codebooks, info).open()
        return self

    async def _configure(
        self, codec: Reachable, info: lm_pb2.LmServiceGetInfoResponse
    ) -> lm_pb2.GenerateConfig:
        self.info, persona = info, self._options.persona
        # A seed of the client's own lets another replica go on with the same random stream.
        config = lm_pb2.GenerateConfig(seed=random_seed(), one_way=self._one_way)
        config.MergeFrom(self._options.config)
        if persona:
            config.persona.CopyFrom(await persona.message(info, codec, self._pipeline.call_id))
        if (token := await self._steer()) is not None:
            config.first_text_token = token
        return config

    async def chunks(
        self, frames: AsyncGenerator[Samples, None] | None
    ) -> AsyncGenerator[Chunk, None]:
        """Answers the frames, with any silence that the model needs around them."""
        pipeline, prefix = self._pipeline, self.info.transcription.prefix_frames
        answers = self._generator.through(self._with_steering(self._inputs(frames)))

        async def for_the_caller() -> AsyncIterator[lm_pb2.GeneratedFrame]:
            async for answer in answers:
                if answer.index >= prefix and answer.HasField("text_token"):
                    yield answer
                else:
                    pipeline.settle()

        index = 0
        async for answer, samples in pipeline.results(self._with_audio(for_the_caller())):
            yield self._chunk(index, answer, samples)
            index += 1
            is_last = answer.text_token == self.info.translation.end_token
            if index == self._options.max_frames or (
                is_last and answer.index >= self._end_of_input
            ):
                return

    def _chunk(self, index: int, answer: lm_pb2.GeneratedFrame, samples: Samples) -> Chunk:
        # Padding stops the speech only at the end of a word, and after the frames in flight.
        muted = index in self._muted_chunks or self._is_muted
        self._muted_chunks.discard(index)
        return Chunk(
            index=index,
            audio=np.zeros_like(samples) if muted else samples,
            text="" if muted else answer.text,
            text_token=answer.text_token,
            codes=np.array(answer.codes, dtype=np.int64),
            pause=np.array(answer.pause, dtype=np.float32),
            lag=self._pipeline.lag,
        )

    async def _inputs(
        self, frames: AsyncGenerator[Samples, None] | None
    ) -> AsyncIterator[lm_pb2.InputFrame]:
        pipeline = self._pipeline
        if frames is None or self._encoder is None:
            async for _ in pipeline.admit(self._limited(_endless())):
                yield lm_pb2.InputFrame()
            return
        audio = pipeline.admit(self._limited(self._with_silence(frames)))
        async for encoded in self._encoder.encode(audio):
            if encoded.index == self._end_of_input:
                yield lm_pb2.InputFrame(end_of_input=True)
            yield lm_pb2.InputFrame(codes=encoded.codes)

    async def _with_silence(
        self, frames: AsyncGenerator[Samples, None]
    ) -> AsyncGenerator[Samples, None]:
        for frame in silence(self.info.transcription.prefix_frames):
            yield frame
        sent = 0
        async with contextlib.aclosing(frames):
            async for frame in frames:
                yield frame
                sent += 1
        if self.info.HasField("translation"):
            self._end_of_input = sent
            for frame in silence(self.info.translation.max_tail_frames):
                yield frame

    async def _limited(self, frames: AsyncGenerator[Item, None]) -> AsyncGenerator[Item, None]:
        """Stops without waiting for a further frame, which a live source may never give."""
        unanswered = self.info.transcription.prefix_frames + max(0, self.info.output_delay - 1)
        left = (self._options.max_frames or math.inf) + unanswered
        async with contextlib.aclosing(frames):
            async for frame in frames:
                yield frame
                if not (left := left - 1):
                    return

    async def _with_steering(
        self, inputs: AsyncIterable[lm_pb2.InputFrame]
    ) -> AsyncIterator[lm_pb2.InputFrame]:
        async for frame in inputs:
            if (token := await self._steer()) is not None:
                frame.text_token = token
            yield frame

    async def _steer(self) -> int | None:
        """The next text token to force, if any. Injected text waits while the model is muted."""
        self._steered += 1
        if self._helm is None:
            return None
        if self._is_muted:
            self._muted_chunks.add(self._steered - 1)
            return self.info.padding_token
        return await self._helm.next_token(self._pace)

    @property
    def _is_muted(self) -> bool:
        return bool(self._helm and self._helm.steering.muted and self.info.output_codebooks)

    async def _pace(self, text: str) -> Sequence[int]:
        """Asks any replica, as this call's own may be about to go."""

        async def ask(connection: Connection) -> list[int]:
            paced = await connection.ask("PaceText", lm_pb2.PaceTextRequest(text=text))
            await connection.close()
            return list(paced.tokens)

        attempt = partial(self._lm.connect, ask, self._pipeline.call_id)
        try:
            return await attempt()
        except Unavailable as failure:
            return await persist(attempt, time.monotonic() + self._lm.patience, failure)

    def _with_audio(
        self, answers: AsyncIterable[lm_pb2.GeneratedFrame]
    ) -> AsyncIterator[tuple[lm_pb2.GeneratedFrame, Samples]]:
        if self._decoder is None:
            return ((answer, np.zeros(0, dtype=np.float32)) async for answer in answers)
        return self._decoder.with_audio(answers, lambda answer: CodeFrame(codes=answer.codes))


async def _endless() -> AsyncGenerator[None, None]:
    while True:
        yield
