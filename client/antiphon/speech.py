"""One utterance: text goes to the LM service, and its latents through the codec service."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import TypeAlias

import numpy as np

from antiphon.cloning import HeldVoice
from antiphon.codec_links import Decoder
from antiphon.errors import InvalidInput
from antiphon.identity import check_codec
from antiphon.links import Link
from antiphon.options import check_speech_length, checked_text, random_seed
from antiphon.pipeline import WINDOW, Pipeline
from antiphon.replicas import Reachable
from antiphon.results import Chunk
from antiphon.rpc import Connection, Stream
from antiphon.threads import iterate
from antiphon.v1 import lm_pb2
from antiphon.v1.common_pb2 import CodeFrame
from antiphon.v1.speech_pb2 import SpeakConfig, SpeakRequest, SpeechResume, SpokenFrame, TextPart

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


class Utterance(Link):
    """text -> Speak -> Decode -> speaker. It keeps the text from the start of the current piece."""

    def __init__(
        self,
        pipeline: Pipeline,
        codec: Reachable,
        lm: Reachable,
        config: SpeakConfig,
        voice: HeldVoice | None,
    ) -> None:
        super().__init__(pipeline, lm)
        self._codec = codec
        self._config = SpeakConfig(seed=random_seed(), window=WINDOW)
        self._config.MergeFrom(config)
        self._voice = voice
        self._text, self._has_ended = "", False
        self._piece_start = self._piece_end = 0  # in the text
        self._place = SpeechResume()

    async def chunks(self, text: Text, max_frames: int | None) -> AsyncGenerator[Chunk, None]:
        def to_decode(frame: SpokenFrame) -> CodeFrame:
            return CodeFrame(latent=frame.latent, starts_piece=frame.starts_piece)

        pipeline = self._pipeline
        pipeline.start(self._collect(text))
        await self.open()
        decoder = await Decoder(pipeline, self._codec, None, self.info).open()
        async for frame, samples in pipeline.results(
            decoder.with_audio(pipeline.admit(self.receive()), to_decode)
        ):
            no_codes, no_pause = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.float32)
            yield Chunk(frame.index, samples, frame.text, None, no_codes, no_pause, pipeline.lag)
            if frame.index + 1 == max_frames:
                return

    async def _collect(self, text: Text) -> None:
        async with contextlib.aclosing(iterate([text] if isinstance(text, str) else text)) as parts:
            async for part in parts:
                check_speech_length(
                    len(self._text) + len(checked_text("each part of the text", part))
                )
                self._text += part
                self._has_news.set()
        self._has_ended = True
        self._has_news.set()

    async def _start(self, connection: Connection, resuming: bool) -> Stream:
        check_speaks_text(lm := connection.info)
        check_codec(lm.codec, self.info.codec, str(connection), "this utterance")
        request = SpeakRequest(config=self._config)
        if resuming:
            request.config.resume.CopyFrom(self._place)
        if self._voice:
            file = await self._voice.announce(lm, self._codec, self._pipeline.call_id)
            request.config.voice_file.CopyFrom(file)
        stream = Stream(connection, "Speak")
        if (await stream.exchange(request)).HasField("send_voice") and self._voice:
            for start in range(0, len(data := self._voice.data), _PART_BYTES):
                await stream.write(SpeakRequest(voice_part=data[start : start + _PART_BYTES]))
            await stream.read()
        return stream

    async def _write(self, stream: Stream) -> None:
        sent, reported, said_last = self._piece_start, self._place.next_index, False
        while True:
            if sent < len(self._text) or self._has_ended != said_last:
                part = self._text[sent : sent + _PART_CHARACTERS]
                sent += len(part)
                said_last = self._has_ended and sent == len(self._text)
                request = SpeakRequest(text=TextPart(text=part, last=said_last))
            elif self._place.next_index >= reported + _REPORT_EVERY:
                request = SpeakRequest(frames_read=(reported := self._place.next_index))
            else:
                await self._wait_for_news()
                continue
            if not await stream.write(request):
                return

    def _take(self, frame: SpokenFrame) -> bool:
        place = self._place
        if frame.starts_piece:
            place.first_piece, place.heard_frames = place.first_piece + bool(place.next_index), 0
            self._piece_start, self._piece_end = self._piece_end, self._piece_end + len(frame.text)
        place.heard_frames, place.next_index = place.heard_frames + 1, frame.index + 1
        self._has_news.set()
        return True
