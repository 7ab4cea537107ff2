"""A `stream` call: chooses its models, and runs it."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.calls.audio_call import AudioCall, AudioCallOptions, Listener
from antiphon.calls.bulk import priority_of
from antiphon.calls.context import CallContext
from antiphon.calls.feeder import Feeder, MarkerFeeder
from antiphon.calls.needs import listener_need, need_of
from antiphon.calls.tenant import InputMeter, current_tenant
from antiphon.errors import InvalidInput
from antiphon.frames import SAMPLE_RATE
from antiphon.results import Chunk
from antiphon.steering import CallControls
from antiphon.transcription.transcriber import Transcriber
from antiphon.transcription.turns import TurnRule
from antiphon.transport.identity import check_codec
from antiphon.transport.routing import LmInfo
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE


@dataclass(frozen=True)
class StreamCall:
    """The arguments of `AsyncSession.stream`."""

    pcm: Pcm | None
    sample_rate: float | None
    encoding: Encoding
    transcribe: bool | str
    turns: TurnRule | bool | None
    output: OutputFormat
    bulk: bool | None
    model: str | None

    def __post_init__(self) -> None:
        if self.transcribe and self.pcm is None:
            raise InvalidInput("a one-way call has no caller to transcribe")
        if self.turns and not self.transcribe:
            raise InvalidInput("turns are found in the caller's words; add transcribe=True")

    async def run(
        self, context: CallContext, call_id: str, controls: CallControls
    ) -> AsyncGenerator[Chunk, None]:
        pcm, options = self.pcm, context.options
        try:
            source = None if pcm is None else AudioSource(pcm, self.sample_rate, self.encoding)
            lm = await context.route(need_of("stream", self.model, options.has_persona, not source))
            listener = await self._listener(context, lm.info) if self.transcribe else None
            feeder = Feeder(lm.info, source.frames()) if source else None
            if listener and source:
                feeder = MarkerFeeder(lm.info, source, listener.transcriber, listener.route.info)
            config = options.generate_config(one_way=not source)
            persona = await context.persona_for(lm.info)
            own = AudioCallOptions(
                config, persona, options.max_frames, controls, self.output, listener
            )
            priority = priority_of(pcm, self.bulk, lm.info.kind == MODEL_KIND_DIALOGUE)
            models = [route.info.model for route in (lm, listener and listener.route) if route]
            meter, tenant = InputMeter(*models), current_tenant.get()
            async with context.new_pipeline(call_id, priority) as pipeline:
                await (call := AudioCall(pipeline, await context.codec(), lm, own)).open()
                try:
                    async for chunk in call.chunks(feeder):
                        meter.reach(source.seconds if source else 0)
                        tenant.count(models[0], spoken=len(chunk.audio) / SAMPLE_RATE)
                        yield chunk
                finally:
                    meter.reach(source.seconds if source else 0)
        finally:
            controls.end()

    async def _listener(self, context: CallContext, speaker: LmInfo) -> Listener:
        if not speaker.output_codebooks:
            raise InvalidInput(
                f"{speaker.model} does not speak, so `transcribe=True` has no conversation to "
                "follow; list a dialogue model too, or call `transcribe`"
            )
        name = self.transcribe if isinstance(self.transcribe, str) else None
        stt = await context.route(listener_need(speaker, name))
        shared = f"one encoder with {speaker.model}"
        check_codec(stt.info.codec, speaker.codec, stt.info.model, shared)
        return Listener(stt, Transcriber.for_model(stt.info, self.turns))
