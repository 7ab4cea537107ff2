"""`/api/tts_streaming` and `/api/build_info`: what Unmute needs of moshi-server beside its ASR."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgpack
from aiohttp import web

from antiphon import FRAME_RATE, Chunk, InvalidInput, Word, __version__
from antiphon.tasks import until_first_ends
from antiphon.transport.routing import LmInfo
from antiphon_gateway.backend import Backend, choice, number, speech_options, voice_name
from antiphon_gateway.opus import OpusWriter
from antiphon_gateway.routes.asr import error_message, unpack
from antiphon_gateway.sockets import Socket

_FORMATS = ("OggOpus", "OggOpusMessagePack", "Pcm", "PcmMessagePack")
_SAMPLING = {"seed": int, "temperature": float, "top_k": int}
_UNMUTES_VOICES = "unmute-prod-website/"  # the folder of those that it comes with
_LETTER_SECONDS = 0.06  # at a usual pace, with a space counted as a letter
_pack = msgpack.Packer(use_single_float=True).pack

log = logging.getLogger(__name__)


async def build_info(_: web.Request) -> web.StreamResponse:
    """Unmute asks for this without a key, and reads only the status."""
    return web.json_response({"server": "antiphon", "version": __version__})


async def tts_socket(request: web.Request, backend: Backend) -> web.StreamResponse:
    socket, query = Socket(), request.query
    texts: asyncio.Queue[str | None] = asyncio.Queue(64)  # None ends them
    is_ready = False

    async def send(message: dict[str, Any]) -> None:
        if query.get("format", "").endswith("MessagePack"):  # the others carry only audio
            await socket.send_bytes(_pack(message))

    async def listen() -> None:
        """Reads on after the text has ended, to answer pings and to see a caller hang up."""
        has_ended = False
        async for message in socket.messages():
            if not has_ended:
                await texts.put(text := _text_of(message))
                has_ended = text is None

    async def words() -> AsyncIterator[str]:
        nonlocal is_ready
        is_ready, has_text = True, False  # text is first asked for once the call has its slots
        await send({"type": "Ready"})
        while (text := await texts.get()) is not None:
            if text := text.strip():
                has_text = True
                yield f"{text} "  # each message holds whole words
        if not has_text:
            raise _NothingToSay

    async def speak(model: LmInfo, voice: str | None) -> None:
        form = choice(query, "format", *_FORMATS)
        opus = OpusWriter() if form.startswith("OggOpus") else None
        estimator = None if model.speech.times_words else WordEstimator()
        sampling = {name: number(query.get(name), name, kind) for name, kind in _SAMPLING.items()}
        async with backend.session(voice=voice, **sampling) as session:
            async for chunk in session.speak(words(), **_options(query, model), **backend.call):
                await send_words(estimator.push(chunk) if estimator else chunk.words)
                if form == "PcmMessagePack":
                    await send({"type": "Audio", "pcm": chunk.audio.tolist()})
                    continue
                data = opus.write(chunk.audio) if opus else chunk.audio.astype("<f4").tobytes()
                if form == "OggOpusMessagePack":
                    await send({"type": "OggOpus", "data": data})
                else:
                    await socket.send_bytes(data)
        await send_words(estimator.end_piece() if estimator else [])

    async def send_words(spoken: list[Word]) -> None:
        for word in spoken:
            await send(
                {"type": "Text", "text": word.text, "start_s": word.start, "stop_s": word.end}
            )

    async def speak_in_a_voice() -> None:
        model, voice = await backend.model("speak"), voice_name(query.get("voice"))
        if "voices" in query:
            raise InvalidInput("`voices` is not served; name one `voice`")
        try:
            await speak(model, voice)
        except InvalidInput as refusal:
            if is_ready or not _is_unmutes_own(voice, model):
                raise
            log.info("using the default voice: %s", refusal)
            await speak(model, None)

    async def serve() -> None:
        with contextlib.suppress(_NothingToSay):
            await until_first_ends(speak_in_a_voice(), listen())

    return await socket.run(request, serve, lambda error: send(error_message(error)))


class WordEstimator:
    """Guesses the words' times, for a model that says only where each piece of its text starts.

    A word is given once the speech has passed it at a usual pace, since a listener may interrupt
    before the piece ends. The words that are left at the end share the time that is left.
    """

    def __init__(self) -> None:
        self._words: deque[str] = deque()
        self._given = self._spoken = 0.0  # seconds: the end of the last word, and of the audio

    def push(self, chunk: Chunk) -> list[Word]:
        words = self.end_piece() if chunk.text else []
        self._words.extend(chunk.text.split())
        # Strictly behind the audio, so that the last words always have some time.
        while self._words and self._given + _duration(self._words[0]) < self._spoken:
            words.append(self._take(1))
        self._spoken = (chunk.index + 1) / FRAME_RATE
        return words

    def end_piece(self) -> list[Word]:
        usual, left = sum(map(_duration, self._words)), self._spoken - self._given
        words = [self._take(min(1, left / usual)) for _ in range(len(self._words))]
        self._given = self._spoken
        return words

    def _take(self, scale: float) -> Word:
        text, start = self._words.popleft(), self._given
        self._given += scale * _duration(text)
        return Word(text, start, self._given)


class _NothingToSay(Exception):
    """The text ended before its first word, which is no error here."""


def _duration(word: str) -> float:
    return _LETTER_SECONDS * (len(word) + 1)


def _is_unmutes_own(voice: str | None, model: LmInfo) -> bool:
    """Whether Unmute asks for this voice of whatever model it finds, and this one has none such."""
    has_them = any(name.startswith(_UNMUTES_VOICES) for name in model.speech.voices)
    return voice == "missing" or (str(voice).startswith(_UNMUTES_VOICES) and not has_them)


def _options(query: Mapping[str, str], model: LmInfo) -> dict[str, Any]:
    options = speech_options(query)
    # Unmute always sends `cfg_alpha`, which means something only to Kyutai TTS.
    if options["guidance"] is None and model.speech.times_words:
        options["guidance"] = number(query.get("cfg_alpha"), "cfg_alpha")
    return options


def _text_of(message: bytes | str) -> str | None:
    """The text that a message brings, or None if it ends the text."""
    if isinstance(message, str):
        return message
    match {"type": "Eos"} if message == b"\0" else unpack(message):
        case {"type": "Text", "text": str(text)}:
            return text
        case {"type": "Eos"}:
            return None
        case {"type": "Voice"}:
            raise InvalidInput("a voice's embeddings cannot be sent; name a voice in the query")
    raise InvalidInput("a message must be Text, with its field, or Eos")
