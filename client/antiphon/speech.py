"""One utterance: text goes to the LM service, and its latents through the codec service."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import Any, Self, TypeAlias

import numpy as np

from antiphon.cloning import HeldVoice
from antiphon.codec import open_decoder, with_audio
from antiphon.errors import InvalidInput
from antiphon.identity import check_codec
from antiphon.options import check_speech_length, checked_text
from antiphon.pipeline import WINDOW, Pipeline
from antiphon.results import Chunk
from antiphon.rpc import CODEC, LM, Connection, FrameStream, connect
from antiphon.threads import iterate
from antiphon.v1 import lm_pb2
from antiphon.v1.common_pb2 import CodeFrame
from antiphon.v1.speech_pb2 import SpeakConfig, SpeakRequest, SpokenFrame, TextPart

Text: TypeAlias = str | Iterable[str] | AsyncIterable[str]

_PART_CHARACTERS, _PART_BYTES = 8000, 60_000  # to fit in a message
_REPORT_EVERY = 8  # frames


def check_text(text: Text) -> None:
    """What can be checked without waiting for it."""
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InvalidInput(
            f"text must be a string or an iterable of them, not {type(text).__name__}"
        )
    if isinstance(text, str):
        check_speech_length(len(text))
        if not checked_text("the text", text).strip():
            raise InvalidInput("the text is empty")


def check_speaks_text(lm: lm_pb2.LmServiceGetInfoResponse) -> None:
    if not lm.HasField("speech"):
        raise InvalidInput(f"{lm.model} is not a text-to-speech model; serve kyutai/pocket-tts")


class Utterance:
    """text -> Speak -> Decode -> speaker"""

    _info: lm_pb2.LmServiceGetInfoResponse
    _speaker: FrameStream
    _decoder: FrameStream

    def __init__(self, pipeline: Pipeline, config: SpeakConfig, voice: HeldVoice | None) -> None:
        self._pipeline = pipeline
        self._config = config
        self._voice = voice
        self._writing = asyncio.Lock()

    async def open(self, codec_addresses: list[str], lm_addresses: list[str]) -> Self:
        resources = self._pipeline.resources
        await connect(resources, LM, lm_addresses, lambda lm: self._open_lm(lm, codec_addresses))
        await connect(resources, CODEC, codec_addresses, self._open_codec)
        return self

    async def _open_lm(self, lm: Connection, codec_addresses: list[str]) -> None:
        check_speaks_text(lm.info)
        self._info, request = lm.info, SpeakRequest(config=self._config)
        request.config.window = WINDOW
        if self._voice:
            request.config.voice_file.CopyFrom(await self._voice.announce(lm.info, codec_addresses))
        # No time limit: the server may be fetching a voice, and a dead one fails its pings.
        self._speaker = stream = FrameStream(lm, lm.stub.Speak(), SpeakRequest)
        await stream.write(request)
        if (await stream.read()).HasField("send_voice") and self._voice:
            for start in range(0, len(data := self._voice.data), _PART_BYTES):
                await stream.write(SpeakRequest(voice_part=data[start : start + _PART_BYTES]))
            await stream.read()

    async def _open_codec(self, codec: Connection) -> None:
        check_codec(codec.info.codec, self._info.codec, str(codec), f"the LM {self._info.model}")
        self._decoder = await open_decoder(codec, latents=True)

    async def chunks(self, text: Text, max_frames: int | None) -> AsyncGenerator[Chunk, None]:
        def to_decode(frame: SpokenFrame) -> CodeFrame:
            return CodeFrame(latent=frame.latent, starts_piece=frame.starts_piece)

        pipeline = self._pipeline
        pipeline.start(self._send(text))
        spoken = with_audio(pipeline, self._decoder, pipeline.admit(self._frames()), to_decode)
        async for frame, samples in pipeline.results(spoken):
            no_codes, no_pause = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.float32)
            yield Chunk(frame.index, samples, frame.text, None, no_codes, no_pause)
            if frame.index + 1 == max_frames:
                return

    async def _send(self, text: Text) -> None:
        length = 0
        async with contextlib.aclosing(iterate([text] if isinstance(text, str) else text)) as parts:
            async for part in parts:
                check_speech_length(
                    length := length + len(checked_text("each part of the text", part))
                )
                for start in range(0, len(part), _PART_CHARACTERS):
                    end = start + _PART_CHARACTERS
                    is_last = part is text and end >= len(part)
                    await self._write(text=TextPart(text=part[start:end], last=is_last))
        if not isinstance(text, str):
            await self._write(text=TextPart(last=True))

    async def _frames(self) -> AsyncGenerator[SpokenFrame, None]:
        async for frame in self._speaker.receive():
            yield frame
            if frame.index % _REPORT_EVERY == _REPORT_EVERY - 1:
                await self._write(frames_read=frame.index + 1)

    async def _write(self, **fields: Any) -> None:
        async with self._writing:
            await self._speaker.write(SpeakRequest(**fields))
