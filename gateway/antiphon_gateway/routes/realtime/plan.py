"""Chooses the models and the persona that serve a session's settings."""

from dataclasses import dataclass, field

from antiphon import InvalidInput, Unavailable
from antiphon.calls.needs import can_listen_to
from antiphon.calls.session_options import CallOptions
from antiphon.transport.routing import LmInfo, is_named
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon_gateway.agents.chat_model import ChatModel
from antiphon_gateway.backend import Backend, voices_of
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.openai import voice_for
from antiphon_gateway.routes.realtime.config import Config
from antiphon_gateway.routes.realtime.events import unsupported


@dataclass(frozen=True)
class Plan:
    config: Config
    backend: Backend  # which names the model, if the client did
    model: LmInfo
    transcriber: LmInfo | None  # the model itself, or in a conversation, one that listens in
    persona: CallOptions = field(default_factory=CallOptions)
    uses_agent_loop: bool = False  # in which the model speaks only what it is given

    @property
    def chat(self) -> ChatModel | None:
        assistant = self.backend.assistant
        return assistant.chat if assistant and self.uses_agent_loop else None

    @property
    def follows_instructions(self) -> bool:
        return bool(self.chat) if self.uses_agent_loop else self.model.HasField("personas")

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

    backend = backend.naming(name := _known(config.model, models))
    translates = name and any(is_named(lm, name) and lm.HasField("translation") for lm in models)
    waits = config.turn_detection and not config.turn_detection.responds
    if (backend.assistant or waits) and not translates:
        plan = await _plan_agent_loop(backend, config, transcribers)
    elif waits:
        raise unsupported("a translation is never asked for", "create_response")
    else:
        plan = await _plan_duplex(backend, config, models)
    if not plan.chat:
        config.output.check_without_chat()
    return plan


async def _plan_agent_loop(backend: Backend, config: Config, transcribers: list[LmInfo]) -> Plan:
    lack = "no speech-to-text model is served, which it takes to find the caller's turns"
    if not transcribers:
        raise unsupported(lack, "session" if backend.assistant else "create_response")
    stt = await backend.services.find_model("transcribe", _known(config.transcriber, transcribers))
    if not config.output.is_spoken:
        return Plan(config, backend, stt, stt, uses_agent_loop=True)
    speaker, voice = await agents_voice(backend, config.voice)
    return Plan(config, backend, speaker, stt, CallOptions(voice=voice), uses_agent_loop=True)


async def agents_voice(backend: Backend, given: object) -> tuple[LmInfo, str | None]:
    """The model that speaks for an agent, and the voice of it that a client has named."""
    models = await backend.services.models()
    voice = voice_for(given, [name for model in models for name in voices_of(model)])
    speaker = await backend.services.with_options(voice=voice).find_voice(backend.model_name)
    if not (speaker.HasField("speech") or speaker.kind == MODEL_KIND_DIALOGUE):
        raise InvalidInput(f"{speaker.model} is not a text-to-speech or a dialogue model")
    if not (speaker.speech.cannot_clone and "/" in str(voice)):  # Kyutai TTS fetches such voices
        _check_voice(speaker, voice)
    return speaker, voice


def _check_voice(model: LmInfo, voice: str | None) -> None:
    if voice and not {voice, voice.removesuffix(".pt")} & set(voices_of(model)):
        known = ", ".join(voices_of(model)) or "no voices to choose from"
        raise Refusal(f"unknown voice {voice!r}; {model.model} has {known}", param="voice")


async def _plan_duplex(backend: Backend, config: Config, models: list[LmInfo]) -> Plan:
    voice = voice_for(config.voice, [name for model in models for name in model.personas.voices])
    model, persona = await backend.speaker(voice, config.output.instructions, is_optional=True)
    _check_voice(model, voice)
    listeners = [stt for stt in models if can_listen_to(model, stt)]
    named = (stt for stt in listeners if is_named(stt, _known(config.transcriber, listeners)))
    listener = None if config.transcriber is None else next(named, None)
    return Plan(config, backend, model, listener, persona)


async def usual_type(backend: Backend, name: str | None) -> str:
    """The type of a session that has not said: a conversation, if a model can hold one."""
    models = await backend.services.models()
    named = [model for model in models if is_named(model, _known(name, models))]
    has_agent = backend.assistant and not all(model.HasField("transcription") for model in named)
    converses = has_agent or any(model.output_codebooks for model in named)
    return "realtime" if converses else "transcription"


def _known(name: str | None, models: list[LmInfo]) -> str | None:
    return name if name and any(is_named(model, name) for model in models) else None
