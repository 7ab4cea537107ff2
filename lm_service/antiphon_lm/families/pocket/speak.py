"""Opens a `Speak` stream: checks its configuration, and finds or receives its voice."""

from typing import Any, cast

from antiphon.errors import InvalidInput
from antiphon.options import MAX_FLOW_STEPS
from antiphon_lm.families.pocket.engine import SpeechOptions, TtsEngine
from antiphon_lm.families.pocket.preprocessing import TextPreprocessor
from antiphon_lm.families.pocket.utterance import Utterance
from antiphon_lm.families.pocket.voices import Voices
from antiphon_lm.speaking import Exchange
from antiphon_lm.spoken_text.arriving import ArrivingText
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
        options = SpeechOptions(await self._voices.get(config, stream), temperature, steps)
        await stream.wait_for_slot(self._pool)
        lease = stream.lease_slot(self._pool, options, repeated_frames=config.resume.heard_frames)
        stream.accept(config.window)
        exchange = Exchange(stream, config)
        text = ArrivingText(exchange, reading, self._preprocessor.fits)
        utterance = Utterance(exchange, config, self._preprocessor, engine, lease)
        await stream.run(utterance.speak(text), text.receive())
