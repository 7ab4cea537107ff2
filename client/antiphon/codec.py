"""The client of the codec service."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.client import AsyncClient
from antiphon.codec_links import Decoder, Encoder
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE, Codes, Samples
from antiphon.options import checked_integer
from antiphon.rpc import CODEC
from antiphon.security import Tls
from antiphon.threads import iterate
from antiphon.v1 import codec_pb2
from antiphon.v1.common_pb2 import CodeFrame

CodePieces: TypeAlias = Iterable[ArrayLike] | AsyncIterable[ArrayLike]


class AsyncCodec(AsyncClient):
    """Turns audio into Mimi codes and back. `Codec` is its blocking twin."""

    def __init__(
        self,
        address: str | None = None,
        *,
        model: str | os.PathLike[str] | None = None,
        token: str | None = None,
        tls: Tls | bool | None = None,
        resume_timeout: float | None = None,
    ) -> None:
        super().__init__({CODEC: address}, model, None, token, tls, resume_timeout)

    async def info(self) -> codec_pb2.CodecServiceGetInfoResponse:
        info = await (await self._replicas(CODEC)).info()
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
        async with self._new_pipeline() as pipeline:
            encoder = await Encoder(pipeline, await self._replicas(CODEC), count).open()
            async for frame in pipeline.results(encoder.encode(pipeline.admit(source.frames()))):
                yield np.array(frame.codes, dtype=np.int64)

    async def decode_stream(self, codes: CodePieces) -> AsyncGenerator[Samples, None]:
        """Yields 1920 samples for each frame. A piece is [codebooks] or [frames, codebooks]."""
        messages = _code_messages(codes)
        async with self._new_pipeline() as pipeline:
            # The stream's codebook count is that of its first frame.
            if (first := await anext(messages, None)) is None:
                return
            decoder = await Decoder(pipeline, await self._replicas(CODEC), len(first.codes)).open()
            decoded = decoder.with_audio(pipeline.admit(_prepend(first, messages)), lambda f: f)
            async for _, samples in pipeline.results(decoded):
                yield samples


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
