"""The client's `Encode` and `Decode` streams."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable

import numpy as np

from antiphon.audio.source import AudioSource
from antiphon.errors import Mismatch
from antiphon.frames import SAMPLE_RATE, WIRE_SAMPLE, Samples, to_wire
from antiphon.identity import check_codec
from antiphon.links import FrameLink
from antiphon.pipeline import Item, Pipeline
from antiphon.replicas import Reachable
from antiphon.rpc import Connection
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.common_pb2 import AudioFrame, CodeFrame


class _CodecLink(FrameLink):
    def __init__(
        self,
        pipeline: Pipeline,
        replicas: Reachable,
        codebooks: int | None,
        lm: lm_pb2.LmServiceGetInfoResponse | None = None,
    ) -> None:
        """Given an LM, the codec must be the one that it names."""
        super().__init__(pipeline, replicas)
        self._codebooks = codebooks
        self._lm = lm

    async def _configure(self, connection: Connection) -> codec_pb2.CodecConfig:
        codec, lm = connection.info, self._lm
        if lm is None:
            check_codec(codec.codec, self.info.codec, str(connection), "this stream")
            return codec_pb2.CodecConfig(codebooks=self._codebooks or self.info.default_codebooks)
        check_codec(codec.codec, lm.codec, str(connection), f"the LM {lm.model}")
        if (needed := max(lm.input_codebooks, lm.output_codebooks)) > codec.max_codebooks:
            raise Mismatch(
                f"the codec does not match: {connection} has {codec.max_codebooks} codebooks, but "
                f"the LM {lm.model} needs {needed}"
            )
        return codec_pb2.CodecConfig(codebooks=self._codebooks, latents=lm.HasField("speech"))


class Encoder(_CodecLink):
    _rpc, _request = "Encode", codec_pb2.EncodeRequest

    def encode(self, frames: AsyncIterable[Samples]) -> AsyncGenerator[CodeFrame, None]:
        return self.through(AudioFrame(pcm=to_wire(samples)) async for samples in frames)


class Decoder(_CodecLink):
    _rpc, _request = "Decode", codec_pb2.DecodeRequest

    async def with_audio(
        self, answers: AsyncIterable[Item], to_decode: Callable[[Item], CodeFrame]
    ) -> AsyncGenerator[tuple[Item, Samples], None]:
        """Pairs each of the answers with its sound."""
        undecoded: deque[Item] = deque()

        async def frames() -> AsyncGenerator[CodeFrame, None]:
            async for answer in answers:
                undecoded.append(answer)
                yield to_decode(answer)

        async for audio in self.through(frames()):
            yield undecoded.popleft(), np.frombuffer(audio.pcm, WIRE_SAMPLE).astype(np.float32)


async def encode_for(
    lm: lm_pb2.LmServiceGetInfoResponse, codec: Reachable, samples: Samples, call_id: str
) -> list[CodeFrame]:
    """A recording as an LM's own speech would be: its codes, or its latents."""
    async with Pipeline(call_id) as pipeline:
        encoder = await Encoder(pipeline, codec, lm.output_codebooks or None, lm).open()
        frames = pipeline.admit(AudioSource(samples, SAMPLE_RATE, "pcm16").frames())
        return [frame async for frame in pipeline.results(encoder.encode(frames))]
