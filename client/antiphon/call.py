"""One call: its streams on both services, joined end to end."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from typing import Self

import numpy as np

from antiphon.codec import audio_messages, open_decoder, open_encoder, samples_of
from antiphon.errors import Mismatch
from antiphon.frames import Samples, silence
from antiphon.identity import check_codec
from antiphon.pipeline import Pipeline
from antiphon.results import Chunk
from antiphon.rpc import CODEC, LM, Connection, FrameStream, connect
from antiphon.v1 import lm_pb2
from antiphon.v1.common_pb2 import CodeFrame


class Call:
    """microphone -> Encode -> Generate -> Decode -> speaker"""

    info: lm_pb2.LmServiceGetInfoResponse
    _encoder: FrameStream
    _generator: FrameStream
    _decoder: FrameStream | None  # None if the model does not speak

    def __init__(
        self, pipeline: Pipeline, config: lm_pb2.GenerateConfig, max_frames: int | None
    ) -> None:
        self._pipeline = pipeline
        self._config = config
        self._max_frames = max_frames

    async def open(self, codec_addresses: list[str], lm_addresses: list[str]) -> Self:
        """Takes a slot for each stream, the LM's first as it is the scarcest."""
        await connect(self._pipeline.resources, LM, lm_addresses, self._open_lm)
        await connect(self._pipeline.resources, CODEC, codec_addresses, self._open_codec)
        return self

    async def _open_lm(self, lm: Connection) -> None:
        self.info = lm.info
        request = lm_pb2.GenerateRequest(config=self._config)
        self._generator = await FrameStream.open(lm, lm.stub.Generate(), request)

    async def _open_codec(self, codec: Connection) -> None:
        heard, spoken = self.info.input_codebooks, self.info.output_codebooks
        check_codec(codec.info.codec, self.info.codec, str(codec), f"the LM {self.info.model}")
        if max(heard, spoken) > codec.info.max_codebooks:
            raise Mismatch(
                f"the codec does not match: {codec} has {codec.info.max_codebooks} codebooks, but "
                f"the LM {self.info.model} needs {max(heard, spoken)}"
            )
        self._encoder = await open_encoder(codec, heard)
        self._decoder = await open_decoder(codec, spoken) if spoken else None

    async def chunks(self, frames: AsyncGenerator[Samples, None]) -> AsyncGenerator[Chunk, None]:
        """Answers the frames, after any silence that the model needs before them."""
        pipeline, prefix = self._pipeline, self.info.transcription.prefix_frames
        audio = audio_messages(pipeline.admit(self._after_prefix(frames)))
        answers = pipeline.through(self._generator, pipeline.through(self._encoder, audio))

        async def for_the_caller() -> AsyncIterator[lm_pb2.GeneratedFrame]:
            async for answer in answers:
                if answer.index >= prefix and answer.HasField("text_token"):
                    yield answer
                else:
                    pipeline.settle()

        index = 0
        async for answer, samples in pipeline.results(self._with_audio(for_the_caller())):
            yield Chunk(
                index=index,
                audio=samples,
                text=answer.text,
                text_token=answer.text_token,
                codes=np.array(answer.codes, dtype=np.int64),
                pause=np.array(answer.pause, dtype=np.float32),
            )
            index += 1

    async def _after_prefix(
        self, frames: AsyncGenerator[Samples, None]
    ) -> AsyncGenerator[Samples, None]:
        for frame in silence(self.info.transcription.prefix_frames):
            yield frame
        sent = 0
        async with contextlib.aclosing(frames):
            async for frame in frames:
                yield frame
                # Stops without waiting for a further frame, which a live source may never give.
                if (sent := sent + 1) == self._max_frames:
                    return

    async def _with_audio(
        self, answers: AsyncIterable[lm_pb2.GeneratedFrame]
    ) -> AsyncIterator[tuple[lm_pb2.GeneratedFrame, Samples]]:
        if self._decoder is None:
            async for answer in answers:
                yield answer, np.zeros(0, dtype=np.float32)
            return
        undecoded: deque[lm_pb2.GeneratedFrame] = deque()

        async def codes() -> AsyncIterator[CodeFrame]:
            async for answer in answers:
                undecoded.append(answer)
                yield CodeFrame(codes=answer.codes)

        async for audio in self._pipeline.through(self._decoder, codes()):
            yield undecoded.popleft(), samples_of(audio)
