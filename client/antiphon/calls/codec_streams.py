"""The client's `Encode` and `Decode` streams."""

import contextlib
from abc import abstractmethod
from collections.abc import AsyncGenerator
from typing import Any

import numpy as np

from antiphon.audio.source import AudioSource
from antiphon.calls.pipeline import Pipeline
from antiphon.errors import Mismatch
from antiphon.frames import SAMPLE_RATE, WIRE_SAMPLE, Codes, Samples, to_wire
from antiphon.transport.frame_stream import FrameStream
from antiphon.transport.identity import check_codec
from antiphon.transport.replicas import Connector
from antiphon.transport.servers import Server
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.common_pb2 import AudioFrame, CodecIdentity, CodeFrame


class _CodecStream(FrameStream):
    def __init__(
        self,
        pipeline: Pipeline,
        replicas: Connector,
        codebooks: int | None,
        lm: lm_pb2.LmServiceGetInfoResponse | None = None,
        codec: CodecIdentity | None = None,
    ) -> None:
        """The codec must be the one that an LM names, or `codec`, or else the first server's."""
        super().__init__(pipeline, replicas)
        self._codebooks = codebooks
        self._lm, self._codec = lm, codec
        self._pipeline = pipeline

    async def run(self, inputs: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """For a pipeline's only stream. It takes a slot, and gives the answers to the inputs."""
        await self.open(self._pipeline.deliver, self._pipeline.end)
        self._pipeline.start(self.send_all(inputs))
        return self._pipeline.results()

    async def send_all(self, inputs: AsyncGenerator[Any, None]) -> None:
        """The first stage of a pipeline: it reads frames only as fast as there is room."""
        async with contextlib.aclosing(inputs):
            async for one in inputs:
                self.send(self._frame_of(one))
                await self._pipeline.admit()
        self.end()

    @abstractmethod
    def _frame_of(self, one: Any) -> AudioFrame | CodeFrame: ...

    async def _configure(self, server: Server) -> codec_pb2.CodecConfig:
        codec, lm = server.info, self._lm
        if lm is None:
            check_codec(codec.codec, self._codec or self.info.codec, str(server), "this stream")
            return codec_pb2.CodecConfig(codebooks=self._codebooks or self.info.default_codebooks)
        check_codec(codec.codec, lm.codec, str(server), f"the LM {lm.model}")
        needed = max(lm.input_codebooks, lm.output_codebooks, self._codebooks or 0)
        if needed > codec.max_codebooks:
            raise Mismatch(
                f"the codec does not match: {server} has {codec.max_codebooks} codebooks, but "
                f"the LM {lm.model} needs {needed}"
            )
        latents = lm.HasField("speech") and not lm.speech.codebooks
        return codec_pb2.CodecConfig(codebooks=self._codebooks, latents=latents)


class EncodeStream(_CodecStream):
    _rpc, _request = "Encode", codec_pb2.EncodeRequest

    async def _configure(self, server: Server) -> codec_pb2.CodecConfig:
        config = await super()._configure(server)
        config.encodes_only = bool(self._lm and not self._lm.output_codebooks)
        return config

    def _frame_of(self, samples: Samples) -> AudioFrame:
        return AudioFrame(pcm=to_wire(samples), is_rushing=self._pipeline.is_rushing)


class DecodeStream(_CodecStream):
    _rpc, _request = "Decode", codec_pb2.DecodeRequest

    def _frame_of(self, codes: Codes) -> CodeFrame:
        return CodeFrame(codes=codes.tolist())


def samples_of(frame: AudioFrame) -> Samples:
    return np.frombuffer(frame.pcm, WIRE_SAMPLE).astype(np.float32)


async def encode_for(
    lm: lm_pb2.LmServiceGetInfoResponse, codec: Connector, samples: Samples, call_id: str
) -> list[CodeFrame]:
    """A recording as an LM's own speech would be: its codes, or its latents."""
    async with Pipeline(call_id) as pipeline:
        codebooks = lm.output_codebooks or lm.speech.codebooks or None
        frames = AudioSource(samples, SAMPLE_RATE, "pcm16").frames()
        return [one async for one in await EncodeStream(pipeline, codec, codebooks, lm).run(frames)]
