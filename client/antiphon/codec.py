"""The client of the codec service."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.calls.bulk import priority_of
from antiphon.calls.codec_jobs import CodecJobs
from antiphon.calls.codec_streams import DecodeStream, EncodeStream, samples_of
from antiphon.calls.in_order import map_in_order
from antiphon.client import AsyncClient
from antiphon.errors import InvalidInput, Mismatch
from antiphon.frames import NO_AUDIO, Codes, Samples
from antiphon.hosting.deployment import Connection, Deployment
from antiphon.options import check_keywords, checked_integer
from antiphon.threads import iterate
from antiphon.transport.services import CODEC
from antiphon.v1 import codec_pb2

CodeBlocks: TypeAlias = Iterable[ArrayLike] | AsyncIterable[ArrayLike]


class AsyncCodec(AsyncClient):
    """Turns audio into Mimi codes and back. `Codec` is the blocking form."""

    def __init__(self, address: str | None = None, **connection: Unpack[Connection]) -> None:
        check_keywords(connection, Connection)
        super().__init__(Deployment({CODEC: address}, **connection))

    async def info(self) -> codec_pb2.CodecServiceGetInfoResponse:
        info, *_ = await (await self._context.codec()).describe()
        return cast(codec_pb2.CodecServiceGetInfoResponse, info)

    async def encode(
        self,
        pcm: Pcm,
        codebooks: int | None = None,
        *,
        sample_rate: float | None = None,
        encoding: Encoding = "pcm16",
    ) -> Codes:
        """The codes [frames, codebooks]. By default, as many codebooks as the model's LM uses."""
        frames = self.encode_stream(pcm, codebooks, sample_rate=sample_rate, encoding=encoding)
        return np.stack([codes async for codes in frames])

    async def decode(self, codes: ArrayLike) -> Samples:
        """The 24 kHz audio of codes [frames, codebooks]."""
        rows = code_rows(codes, least_axes=2)
        frames = [samples async for samples in self.decode_stream([rows])]
        return np.concatenate(frames) if frames else np.zeros(0, dtype=np.float32)

    async def encode_many(
        self,
        recordings: Iterable[Pcm] | AsyncIterable[Pcm],
        codebooks: int | None = None,
        *,
        split: bool = False,
        sample_rate: float | None = None,
        encoding: Encoding = "pcm16",
        jobs: int | None = None,
        return_exceptions: bool = False,
    ) -> AsyncGenerator[Any, None]:
        """Yields each recording's codes [frames, codebooks], in order, and keeps all replicas busy.

        Args:
            split: Encodes each channel by itself, and gives [channels, frames, codebooks].
            jobs: Recordings at once. By default, up to 16 for each replica.
            return_exceptions: Yields the `InvalidInput` of a bad recording in its place, and goes
                on. Otherwise that is raised, after the recordings before it.
        """
        checked_integer("codebooks", codebooks, least=1)
        _check_many(recordings, "recordings", "encode", jobs)
        work = await self.jobs()
        count, at_once = work.checked_codebooks(codebooks), jobs or work.at_once

        async def encode(pcm: Pcm) -> Codes:
            codes, _ = await work.encode(pcm, count, split, sample_rate, encoding)
            return codes if split else codes[0]

        job = partial(_or_its_fault, encode) if return_exceptions else encode
        async with contextlib.aclosing(
            map_in_order(job, recordings, at_once, 16 * at_once)
        ) as each:
            async for result in each:
                yield result

    async def decode_many(
        self,
        recordings: CodeBlocks,
        *,
        jobs: int | None = None,
        return_exceptions: bool = False,
    ) -> AsyncGenerator[Any, None]:
        """Yields the audio of each recording's codes, in order, with options as for `encode_many`.

        Codes [frames, codebooks] give [samples], and those of several channels [channels, samples].
        """
        _check_many(recordings, "recordings' codes", "decode", jobs)
        work = await self.jobs()

        async def decode(given: Any) -> Samples:
            if isinstance(given, np.ndarray) and given.ndim == 3 and len(given):
                return np.stack([await decode(channel) for channel in given])
            codes = code_rows(given, least_axes=2)
            return np.concatenate([NO_AUDIO, *[frame async for frame in work.decode(codes)]])

        job = partial(_or_its_fault, decode) if return_exceptions else decode
        at_once = jobs or work.at_once
        async with contextlib.aclosing(map_in_order(job, recordings, at_once, 2 * at_once)) as each:
            async for result in each:
                yield result

    async def jobs(self) -> CodecJobs:
        """What those two run, for a program that writes each result as soon as it is ready."""
        return await CodecJobs.create(self._context)

    async def encode_stream(
        self,
        pcm: Pcm,
        codebooks: int | None = None,
        *,
        sample_rate: float | None = None,
        encoding: Encoding = "pcm16",
    ) -> AsyncGenerator[Codes, None]:
        """Yields each frame's codes [codebooks] as soon as its audio is in."""
        count = checked_integer("codebooks", codebooks, least=1)
        source = AudioSource(pcm, sample_rate, encoding)
        async with self._context.new_pipeline(priority=priority_of(pcm)) as pipeline:
            encoder = EncodeStream(pipeline, await self._context.codec(), count)
            async for frame in await encoder.run(source.frames()):
                yield np.array(frame.codes, dtype=np.int64)

    async def decode_stream(self, codes: CodeBlocks) -> AsyncGenerator[Samples, None]:
        """Yields 1920 samples for each frame. A block is [codebooks] or [frames, codebooks]."""
        if not isinstance(codes, Iterable | AsyncIterable):
            raise InvalidInput(f"codes must be an iterable of frames, not {type(codes).__name__}")
        rows = (row async for block in iterate(codes) for row in code_rows(block))

        async def from_the_first(first: Codes) -> AsyncGenerator[Codes, None]:
            yield first
            async for row in rows:
                yield row

        async with self._context.new_pipeline(priority=priority_of(codes)) as pipeline:
            # The stream's codebook count is that of its first frame.
            if (first := await anext(rows, None)) is None:
                return
            decoder = DecodeStream(pipeline, await self._context.codec(), len(first))
            async for audio in await decoder.run(from_the_first(first)):
                yield samples_of(audio)


def _check_many(given: object, what: str, single: str, jobs: int | None) -> None:
    checked_integer("jobs", jobs, least=1)
    is_samples = isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "fi"
    if (
        is_samples
        or isinstance(given, str | bytes)
        or not isinstance(given, Iterable | AsyncIterable)
    ):
        raise InvalidInput(f"give an iterable of {what}; for one, call `{single}`")


async def _or_its_fault(job: Callable[[Any], Awaitable[object]], item: object) -> Any:
    try:
        return await job(item)
    except Mismatch:  # which is the services' fault
        raise
    except InvalidInput as fault:
        return fault


def code_rows(block: Any, least_axes: int = 1) -> Codes:
    try:
        codes = np.asarray(block)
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
