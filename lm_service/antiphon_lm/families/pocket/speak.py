"""Opens a `Speak` stream: checks its configuration, and finds or receives its voice."""

from typing import Any, cast

from antiphon.errors import InvalidInput
from antiphon.options import MAX_FLOW_STEPS
from antiphon.v1 import speech_pb2
from antiphon_lm.families.pocket.engine import SpeechOptions, TtsEngine, Voice
from antiphon_lm.families.pocket.preprocessing import TextPreprocessor
from antiphon_lm.families.pocket.utterance import Utterance
from antiphon_lm.families.pocket.voices import Voices
from antiphon_lm.speaking import VoiceUploads
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.streams import ServerStream

_HIGHEST_TEMPERATURE = 100


class SpeakRpc:
    """Serves `Speak` streams."""

    def __init__(
        self, pool: SlotPool[Any, Any, Any], preprocessor: TextPreprocessor, voices: Voices
    ) -> None:
        self._pool = pool
        self._preprocessor = preprocessor
        self._voices = voices
        self._uploads = VoiceUploads(voices.max_file_bytes)

    async def __call__(self, stream: ServerStream) -> None:
        config = await stream.read_config()
        reading, engine = self._preprocessor.reading(config), cast(TtsEngine, self._pool.engine)
        usual = engine.config.variant.temperature
        temperature = config.temperature if config.HasField("temperature") else usual
        steps = config.steps if config.HasField("steps") else 1
        if not 0 <= temperature <= _HIGHEST_TEMPERATURE:
            raise InvalidInput(f"temperature must be from 0 to {_HIGHEST_TEMPERATURE}")
        if not 1 <= steps <= MAX_FLOW_STEPS:
            raise InvalidInput(f"steps must be from 1 to {MAX_FLOW_STEPS}, not {steps}")
        if steps > 1 and not engine.config.flow_times:
            raise InvalidInput(f"{engine.config.variant.name} takes only one step, not {steps}")
        stream.check_room(self._pool)  # before an upload that would be in vain
        options = SpeechOptions(await self._voice(config, stream), temperature, steps)
        await stream.wait_for_slot(self._pool)
        lease = stream.lease_slot(self._pool, options, repeated_frames=config.resume.heard_frames)
        await Utterance(stream, config, reading, self._preprocessor, engine, lease).run()

    async def _voice(self, config: speech_pb2.SpeakConfig, stream: ServerStream) -> Voice:
        if not config.HasField("voice_file"):
            return await self._voices.named(config.voice_name or self._voices.default)
        file = config.voice_file
        if voice := self._voices.uploaded(file.sha256):
            return voice
        async with self._uploads.receive(file, stream) as data:
            return await self._voices.upload(file.sha256, data)
