"""The client's `Speak` stream."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence

from antiphon.calls.cloning import HeldVoice
from antiphon.calls.pipeline import Pipeline
from antiphon.errors import InvalidInput
from antiphon.options import check_speech_length, checked_text, random_seed
from antiphon.transport.replicas import Connector
from antiphon.transport.resumable import ClientStream, ResumableStream
from antiphon.transport.servers import Server
from antiphon.v1 import lm_pb2
from antiphon.v1.speech_pb2 import (
    SpeakConfig,
    SpeakRequest,
    SpeechHistory,
    SpeechResume,
    SpokenFrame,
    TextPart,
)

PART_CHARACTERS, _PART_BYTES, _PART_NUMBERS = 8000, 60_000, 7000  # to fit in a message
_WINDOW = 64  # frames by which the model may be ahead of the caller
_REPORT_EVERY = 8  # frames


def check_speaks_text(lm: lm_pb2.LmServiceGetInfoResponse) -> None:
    if not lm.HasField("speech"):
        raise InvalidInput(f"{lm.model} is not a text-to-speech model; serve kyutai/pocket-tts")


class SpeakStream(ResumableStream):
    """Text to an LM, and speech back.

    Another replica of Pocket TTS starts at the piece that was cut short. One of Kyutai TTS replays
    the last frames' codes.
    """

    _rpc = "Speak"

    def __init__(
        self,
        pipeline: Pipeline,
        lm: Connector,
        codec: Connector,  # for a recording to clone
        config: SpeakConfig,
        voice: HeldVoice | None,
    ) -> None:
        super().__init__(pipeline, lm)
        self._codec = codec
        self._config = SpeakConfig(seed=random_seed(), window=_WINDOW)
        self._config.MergeFrom(config)
        self._voice = voice
        self._text = ""
        self._piece_end = 0  # in the text
        self._place = SpeechResume()
        self._codes = deque[Sequence[int]](maxlen=0)  # of the last frames
        self._advances: list[int] = []

    def send(self, text: str) -> None:
        check_speech_length(len(self._text) + len(checked_text("each part of the text", text)))
        self._text += text
        self._write()

    def note_read(self, frames: int) -> None:
        """Says how many frames the caller has read, which lets the model go further."""
        if self._link and frames % _REPORT_EVERY == 0:
            self._link.put(SpeakRequest(frames_read=frames))

    async def _start(self, server: Server, resuming: bool) -> ClientStream:
        request = SpeakRequest(config=self._config)
        if resuming:
            request.config.resume.CopyFrom(self._place)
        if self._voice:
            file = await self._voice.announce(server.info, self._codec, self._owner.call_id)
            request.config.voice_file.CopyFrom(file)
        data = self._voice.data if self._voice else b""
        with self._opening(server, self._rpc, request) as stream:
            response = await stream.reply()
            if response.HasField("send_voice") and self._voice:
                for start in range(0, len(data), _PART_BYTES):
                    stream.link.put(SpeakRequest(voice_part=data[start : start + _PART_BYTES]))
                try:
                    response = await stream.reply()
                except InvalidInput as refusal:  # the server does not know the file's name
                    raise type(refusal)(f"{self._voice.path}: {refusal}") from None
        kept = response.accepted.history_frames if self._replicas.resume_timeout else 0
        self._codes = deque(self._codes, maxlen=kept)
        for part in self._history() if resuming and self.info.speech.codebooks else ():
            stream.link.put(SpeakRequest(history=part))
        return stream

    def _history(self) -> Iterator[SpeechHistory]:
        codes = list(itertools.chain.from_iterable(self._codes))
        for start in range(0, max(len(codes), len(self._advances)), _PART_NUMBERS):
            part = slice(start, start + _PART_NUMBERS)
            yield SpeechHistory(codes=codes[part], advances=self._advances[part])
        yield SpeechHistory(last=True)

    def _rewind(self) -> None:
        self._sent, self._has_sent_last = 0, False

    def _write(self) -> None:
        while self._link and (
            self._sent < len(self._text) or self._has_ended > self._has_sent_last
        ):
            part = self._text[self._sent : self._sent + PART_CHARACTERS]
            self._sent += len(part)
            self._has_sent_last = self._has_ended and self._sent == len(self._text)
            self._link.put(SpeakRequest(text=TextPart(text=part, last=self._has_sent_last)))

    def _note_answer(self, frame: SpokenFrame) -> bool:
        place = self._place
        if frame.starts_piece:
            place.first_piece, place.heard_frames = place.first_piece + bool(place.next_index), 0
            place.piece_start, self._piece_end = self._piece_end, self._piece_end + len(frame.text)
        place.heard_frames, place.next_index = place.heard_frames + 1, frame.index + 1
        self._codes.append(frame.codes)
        self._advances += frame.advances
        return True
