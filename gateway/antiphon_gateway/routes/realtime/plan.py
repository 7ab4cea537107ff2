"""Chooses the models and the persona that serve a session's settings."""

from dataclasses import dataclass, field

from antiphon import InvalidInput, Unavailable
from antiphon.calls.needs import can_listen_to
from antiphon.calls.session_options import CallOptions
from antiphon.transport.routing import LmInfo, is_named
from antiphon_gateway.backend import Backend
from antiphon_gateway.routes.openai import voice_for
from antiphon_gateway.routes.realtime.config import Config
from antiphon_gateway.routes.realtime.events import Refusal


@dataclass(frozen=True)
class Plan:
    config: Config
    backend: Backend  # which names the model, if the client did
    model: LmInfo
    transcriber: LmInfo | None  # the model itself, or in a conversation, one that listens in
    persona: CallOptions = field(default_factory=CallOptions)

    @property
    def fixed(self) -> object:
        """What cannot change within a call."""
        return self.model.model, self.transcriber and self.transcriber.model, self.persona


async def make_plan(backend: Backend, config: Config) -> Plan:
    """Raises `InvalidInput` unless just one model fits. A name that no model has is ignored."""
    models = await backend.services.models()
    for name in (config.model, config.transcriber):
        if await backend.known(name) and not _known(name, models):
            raise Unavailable(f"the model {str(name)[:80]!r} does not answer")
    transcribers = [model for model in models if model.HasField("transcription")]
    if config.type == "transcription":
        name = _known(config.transcriber, transcribers) or _known(config.model, transcribers)
        model = await (backend := backend.naming(name)).model("transcribe")
        if not model.HasField("transcription"):
            raise InvalidInput(f"{model.model} is not a speech-to-text model")
        return Plan(config, backend, model, model)

    backend = backend.naming(_known(config.model, models))
    voice = voice_for(config.voice, [name for model in models for name in model.personas.voices])
    model, persona = await backend.speaker(voice, config.instructions, is_optional=True)
    if voice and not {voice, voice.removesuffix(".pt")} & set(model.personas.voices):
        known = ", ".join(model.personas.voices) or "no voices to choose from"
        raise Refusal(f"unknown voice {voice!r}; {model.model} has {known}", param="voice")
    listeners = [stt for stt in models if can_listen_to(model, stt)]
    named = (stt for stt in listeners if is_named(stt, _known(config.transcriber, listeners)))
    listener = None if config.transcriber is None else next(named, None)
    return Plan(config, backend, model, listener, persona)


async def usual_type(backend: Backend, name: str | None) -> str:
    """The type of a session that has not said: a conversation, if a model can hold one."""
    models = await backend.services.models()
    named = [model for model in models if is_named(model, _known(name, models))]
    return "realtime" if any(model.output_codebooks for model in named) else "transcription"


def _known(name: str | None, models: list[LmInfo]) -> str | None:
    return name if name and any(is_named(model, name) for model in models) else None
