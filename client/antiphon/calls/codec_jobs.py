"""Encodes and decodes whole recordings, any number of them, all with the same codec."""

import asyncio
from array import array
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.calls.codec_streams import DecodeStream, EncodeStream, samples_of
from antiphon.calls.context import CallContext
from antiphon.calls.split_channels import check_one_choice, live_channels, stored_channels
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_RATE, Codes, Samples
from antiphon.threads import iterate
from antiphon.transport.identity import is_same_codec
from antiphon.transport.priority import Priority
from antiphon.transport.replicas import Replicas, with_retries
from antiphon.v1.codec_pb2 import CodecServiceGetInfoResponse

_CALLS_FOR_A_REPLICA = 16  # which keep its steps full while some start and end
_REPORT_EVERY = 64  # frames


class Encoded(NamedTuple):
    codes: Codes  # [channels, frames, codebooks]
    seconds: float


class CodecJobs:
    """A replica with other weights is never used, as its codes would mix with the rest unseen."""

    def __init__(
        self, context: CallContext, replicas: Replicas, infos: list[CodecServiceGetInfoResponse]
    ) -> None:
        self.info = infos[0]
        alike = [info for info in infos if is_same_codec(info.codec, self.info.codec)]
        self.at_once = max(1, sum(min(_CALLS_FOR_A_REPLICA, i.encode_slots.free) for i in alike))
        self._context, self._replicas = context, replicas

    @classmethod
    async def create(cls, context: CallContext) -> Self:
        return cls(context, replicas := await context.codec(), await replicas.describe())

    def checked_codebooks(self, codebooks: int | None) -> int:
        """Raises the error that every recording would otherwise meet."""
        if not (most := self.info.max_codebooks):
            raise InvalidInput(f"{self.info.model} is a codec of latents, and makes no codes")
        if (codebooks or 1) > most:
            raise InvalidInput(f"codebooks must be from 1 to {most}, not {codebooks}")
        return codebooks or self.info.default_codebooks

    async def encode(
        self,
        pcm: Pcm,
        codebooks: int,
        split: bool = False,
        sample_rate: float | None = None,
        encoding: Encoding = "pcm16",
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> Encoded:
        """`on_progress` is told the seconds that are done."""
        source = AudioSource(pcm, sample_rate, encoding)
        check_one_choice(source.recording.channel, split)
        done = 0

        async def encode_channel(channel: AudioSource, priority: Priority) -> Codes:
            nonlocal done
            codes = array("i")
            async with self._context.new_pipeline(priority=priority) as pipeline:
                stream = EncodeStream(pipeline, self._replicas, codebooks, codec=self.info.codec)
                async for frame in await self._run(stream, channel.frames()):
                    codes.extend(frame.codes)
                    if (done := done + 1) % _REPORT_EVERY == 0:
                        on_progress(done / len(channels) / FRAME_RATE)
            return np.array(codes, np.int64).reshape(-1, codebooks)

        channels = [source]
        if split and not source.is_stored:  # a channel that queued would hold the others up
            async with self._context.new_pipeline() as shared:
                channels = await live_channels(source, shared)

                async def encode_all() -> None:
                    jobs = (encode_channel(one, Priority.LOW) for one in channels)
                    shared.deliver(await asyncio.gather(*jobs))

                shared.start(encode_all())
                parts = await anext(shared.results())
        else:
            if split:
                channels = await stored_channels(source)
            parts = [await encode_channel(one, Priority.BULK) for one in channels]
        on_progress(channels[0].seconds)
        return Encoded(np.stack(parts), round(channels[0].seconds, 6))

    async def decode(self, codes: Codes) -> AsyncGenerator[Samples, None]:
        """Yields each frame of the audio of codes [frames, codebooks]."""

        async with self._context.new_pipeline(priority=Priority.BULK) as pipeline:
            stream = DecodeStream(pipeline, self._replicas, codes.shape[1], codec=self.info.codec)
            async for audio in await self._run(stream, iterate(list(codes))):
                yield samples_of(audio)

    async def _run(
        self, stream: EncodeStream | DecodeStream, inputs: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[Any, None]:
        """A long run outlives a replica's restart, as a call that has begun would."""
        return await with_retries(partial(stream.run, inputs), self._replicas.resume_timeout)
