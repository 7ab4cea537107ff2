"""One call: its streams on both services, joined end to end."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Self

import numpy as np

from antiphon.codec import audio_messages, open_decoder, open_encoder, samples_of
from antiphon.errors import Mismatch
from antiphon.frames import Samples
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
    _decoder: FrameStream

    def __init__(self, pipeline: Pipeline, config: lm_pb2.GenerateConfig) -> None:
        self._pipeline = pipeline
        self._config = config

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
        self._decoder = await open_decoder(codec, spoken)

    async def chunks(self, frames: AsyncGenerator[Samples, None]) -> AsyncGenerator[Chunk, None]:
        pipeline = self._pipeline
        undecoded: deque[lm_pb2.GeneratedFrame] = deque()

        async def spoken(answers: AsyncIterable[lm_pb2.GeneratedFrame]) -> AsyncIterable[CodeFrame]:
            async for answer in answers:
                if answer.HasField("text_token"):
                    undecoded.append(answer)
                    yield CodeFrame(codes=answer.codes)
                else:
                    pipeline.settle()

        heard = pipeline.through(self._encoder, audio_messages(pipeline.admit(frames)))
        answers = pipeline.through(self._generator, heard)
        async for audio in pipeline.results(pipeline.through(self._decoder, spoken(answers))):
            answer = undecoded.popleft()
            yield Chunk(
                index=audio.index,
                audio=samples_of(audio),
                text=answer.text,
                text_token=answer.text_token,
                codes=np.array(answer.codes, dtype=np.int64),
                pause=np.zeros(0, dtype=np.float32),
            )
