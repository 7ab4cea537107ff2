"""The client of the codec service."""

import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.client import AsyncClient
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE, WIRE_SAMPLE, Codes, Samples
from antiphon.options import checked_integer
from antiphon.pipeline import Item, Pipeline
from antiphon.rpc import CODEC, Connection, FrameStream, connect, get_info
from antiphon.threads import iterate
from antiphon.v1 import codec_pb2
from antiphon.v1.common_pb2 import AudioFrame, CodeFrame

CodePieces: TypeAlias = Iterable[ArrayLike] | AsyncIterable[ArrayLike]


class AsyncCodec(AsyncClient):
    """Turns audio into Mimi codes and back. `Codec` is its blocking twin."""

    def __init__(
        self, address: str | None = None, *, model: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__({CODEC: address}, model)

    async def info(self) -> codec_pb2.CodecServiceGetInfoResponse:
        info = await get_info(CODEC, await self._addresses(CODEC))
        return cast(codec_pb2.CodecServiceGetInfoResponse, info)

    async def encode(
        self,
        pcm: Pcm,
        codebooks: int | None = None,
        *,
        sample_rate: float = SAMPLE_RATE,
        encoding: Encoding = "pcm16",
    ) -> Codes:
        """The codes [frames, codebooks]. By default, as many codebooks as the model's LM uses."""
        frames = self.encode_stream(pcm, codebooks, sample_rate=sample_rate, encoding=encoding)
        return np.stack([codes async for codes in frames])

    async def decode(self, codes: ArrayLike) -> Samples:
        """The 24 kHz audio of codes [frames, codebooks]."""
        frames = [
            samples async for samples in self.decode_stream([_code_rows(codes, least_axes=2)])
        ]
        return np.concatenate(frames) if frames else np.zeros(0, dtype=np.float32)

    async def encode_stream(
        self,
        pcm: Pcm,
        codebooks: int | None = None,
        *,
        sample_rate: float = SAMPLE_RATE,
        encoding: Encoding = "pcm16",
    ) -> AsyncGenerator[Codes, None]:
        """Yields each frame's codes [codebooks] as soon as its audio is in."""
        count = checked_integer("codebooks", codebooks, least=1)
        source = AudioSource(pcm, sample_rate, encoding)
        addresses = await self._addresses(CODEC)
        async with self._new_pipeline() as pipeline:
            encoder = await connect(
                pipeline.resources, CODEC, addresses, lambda codec: open_encoder(codec, count)
            )
            encoded = pipeline.through(encoder, audio_messages(pipeline.admit(source.frames())))
            async for frame in pipeline.results(encoded):
                yield np.array(frame.codes, dtype=np.int64)

    async def decode_stream(self, codes: CodePieces) -> AsyncGenerator[Samples, None]:
        """Yields 1920 samples for each frame. A piece is [codebooks] or [frames, codebooks]."""
        messages = _code_messages(codes)
        async with self._new_pipeline() as pipeline:
            # The stream's codebook count is that of its first frame.
            if (first := await anext(messages, None)) is None:
                return
            decoder = await connect(
                pipeline.resources,
                CODEC,
                await self._addresses(CODEC),
                lambda codec: open_decoder(codec, len(first.codes)),
            )
            decoded = pipeline.through(decoder, pipeline.admit(_prepend(first, messages)))
            async for frame in pipeline.results(decoded):
                yield samples_of(frame)


async def open_encoder(
    codec: Connection, codebooks: int | None = None, *, latents: bool = False
) -> FrameStream:
    config = codec_pb2.CodecConfig(codebooks=codebooks, latents=latents)
    request = codec_pb2.EncodeRequest(config=config)
    return await FrameStream.open(codec, codec.stub.Encode(), request)


async def open_decoder(
    codec: Connection, codebooks: int | None = None, *, latents: bool = False
) -> FrameStream:
    config = codec_pb2.CodecConfig(codebooks=codebooks, latents=latents)
    request = codec_pb2.DecodeRequest(config=config)
    return await FrameStream.open(codec, codec.stub.Decode(), request)


async def with_audio(
    pipeline: Pipeline,
    decoder: FrameStream,
    answers: AsyncIterable[Item],
    to_decode: Callable[[Item], CodeFrame],
) -> AsyncGenerator[tuple[Item, Samples], None]:
    """Pairs each of the LM's answers with its sound."""
    undecoded: deque[Item] = deque()

    async def frames() -> AsyncGenerator[CodeFrame, None]:
        async for answer in answers:
            undecoded.append(answer)
            yield to_decode(answer)

    async for audio in pipeline.through(decoder, frames()):
        yield undecoded.popleft(), samples_of(audio)


async def audio_messages(frames: AsyncIterable[Samples]) -> AsyncGenerator[AudioFrame, None]:
    async for samples in frames:
        yield AudioFrame(pcm=samples.astype(WIRE_SAMPLE, copy=False).tobytes())


def samples_of(frame: AudioFrame) -> Samples:
    return np.frombuffer(frame.pcm, dtype=WIRE_SAMPLE).astype(np.float32)


def _code_rows(piece: Any, least_axes: int = 1) -> Codes:
    try:
        codes = np.asarray(piece)
    except (TypeError, ValueError) as error:
        raise InvalidInput("every frame of codes must have the same codebook count") from error
    if codes.size == 0:
        return np.zeros((0, 1), dtype=np.int64)
    if codes.dtype.kind not in "iu" or not least_axes <= codes.ndim <= 2:
        raise InvalidInput(
            f"codes must be integers [frames, codebooks], not {codes.dtype} {list(codes.shape)}"
        )
    if codes.min() < 0 or codes.max() >= 2**31:
        raise InvalidInput(f"the codes run from {codes.min()} to {codes.max()}, out of range")
    return np.atleast_2d(codes).astype(np.int64)


async def _code_messages(pieces: CodePieces) -> AsyncGenerator[CodeFrame, None]:
    if not isinstance(pieces, Iterable | AsyncIterable):
        raise InvalidInput(f"codes must be an iterable of frames, not {type(pieces).__name__}")
    async for piece in iterate(pieces):
        for row in _code_rows(piece):
            yield CodeFrame(codes=row.tolist())


async def _prepend(
    first: CodeFrame, rest: AsyncIterable[CodeFrame]
) -> AsyncGenerator[CodeFrame, None]:
    yield first
    async for frame in rest:
        yield frame
