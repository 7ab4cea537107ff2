"""Opens a `Speak` stream: checks its configuration, finds its voices, and reads any history."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.options import LONGEST_SPEECH
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.families.kyutai_tts.engine import KyutaiEngine
from antiphon_lm.families.kyutai_tts.options import parse_codebooks, parse_options
from antiphon_lm.families.kyutai_tts.text import ScriptWriter, TurnReader
from antiphon_lm.families.kyutai_tts.timeline import History, Timeline
from antiphon_lm.families.kyutai_tts.utterance import Utterance
from antiphon_lm.families.kyutai_tts.voice_blocks import Embedding
from antiphon_lm.families.kyutai_tts.voices import (
    NamedVoices,
    max_file_bytes,
    parse_embedding,
    parse_recording,
)
from antiphon_lm.speaking import Exchange, VoiceUploads
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.streams import ServerStream

if TYPE_CHECKING:
    from antiphon_lm.families.kyutai_tts.served import ServedKyutaiTts

_KEPT_UPLOADS = 1 << 26  # bytes
_MOST_ADVANCES = 10 * LONGEST_SPEECH  # a number may be spelled in more words than it has digits


class SpeakRpc:
    """Serves `Speak` streams."""

    def __init__(self, lm: "ServedKyutaiTts", pool: SlotPool[Any, Any, Any]) -> None:
        self._lm = lm
        self._pool = pool
        self._uploads = VoiceUploads(max_file_bytes(lm.config))
        self._uploaded = ByteLimitedCache[bytes](_KEPT_UPLOADS)

    async def __call__(self, stream: ServerStream) -> None:
        config, lm, model = await stream.read_config(), self._lm, self._lm.config
        options, codebooks = parse_options(config, model), parse_codebooks(config, model)
        reader = TurnReader(config, lm.settings.language)
        engine = cast(KyutaiEngine, self._pool.engine)
        stream.check_room(self._pool)  # before a download or an upload that would be in vain
        embeddings = await self._embeddings(config, stream, lm.voices) if lm.voices else []
        lead_in = (await self._lead_in(config, stream))[:, :codebooks]
        await stream.wait_for_slot(self._pool)
        with engine.voice_blocks.reserve(embeddings) as blocks:
            options = replace(options, blocks=blocks)
            lease = stream.lease_slot(self._pool, options, repeated_frames=model.lead)
            stream.accept(config.window, lm.max_history)
            exchange = Exchange(stream, config)
            writer = ScriptWriter(lm.vocabulary, len(embeddings), model.knows_only_digits)
            history = await self._read_history(stream, exchange.next_index, codebooks)
            seed = config.seed if config.HasField("seed") else None
            timeline = Timeline(model, writer.script, lead_in, history, seed)
            utterance = Utterance(exchange, reader, writer, timeline)
            await stream.run(utterance.speak(engine, lease), utterance.read())

    async def _embeddings(
        self, config: SpeakConfig, stream: ServerStream, voices: NamedVoices
    ) -> list[Embedding]:
        second = [await voices.get(config.second_voice)] if config.second_voice else []
        if config.HasField("voice_file"):
            first = parse_embedding(await self._file(config, stream), self._lm.config)
        else:
            first = await voices.get(config.voice_name or voices.default)
        if second and len(second[0].latents) != len(first.latents):
            raise InvalidInput(f"the voice {config.second_voice} is not as long as the first voice")
        return [first, *second]

    async def _lead_in(self, config: SpeakConfig, stream: ServerStream) -> Codes:
        """The frames of the recording that the speech is to continue, if there is one."""
        if not self._lm.voices:
            if config.second_voice:
                raise InvalidInput("this model has one speaker, so it takes no second voice")
            if config.voice_name:
                raise InvalidInput(
                    f"unknown voice {config.voice_name[:80]!r}; this model's voice is a recording"
                )
            if config.HasField("voice_file"):
                return parse_recording(await self._file(config, stream), self._lm.config)
        return np.zeros((0, self._lm.config.codebooks), np.int64)

    async def _file(self, config: SpeakConfig, stream: ServerStream) -> bytes:
        if kept := self._uploaded.get(config.voice_file.sha256):
            return kept
        async with self._uploads.receive(config.voice_file, stream) as data:
            self._uploaded.put(config.voice_file.sha256, data, len(data) + 256)  # with its key
            return data

    async def _read_history(self, stream: ServerStream, frames: int, codebooks: int) -> History:
        codes, advances, is_whole = list[int](), set[int](), not stream.is_resumed
        most_codes = min(frames, self._lm.max_history) * codebooks
        async with stream.idle_limit("sent no whole history"):
            while not is_whole:
                if not ((request := await stream.read()) and request.HasField("history")):
                    raise InvalidInput("a resumed stream must send its whole history first")
                codes += request.history.codes
                advances.update(request.history.advances)
                if len(codes) > most_codes or len(advances) > _MOST_ADVANCES:
                    raise InvalidInput("the history is longer than the server asked for")
                is_whole = request.history.last
        array, size = np.array(codes, np.int64), self._lm.config.codebook_size
        if len(array) % codebooks or not ((array >= 0) & (array < size)).all():
            raise InvalidInput(f"the history must hold frames of {codebooks} codes below {size}")
        return History(frames, array.reshape(-1, codebooks), advances)
