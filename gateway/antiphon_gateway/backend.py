"""How routes call the services, and the checks on the values that callers give them."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from antiphon import AsyncSession, Chunk, InvalidInput, Recording, VoiceName, Word
from antiphon.agents.call import AgentCall
from antiphon.agents.loop import AgentLoop
from antiphon.calls.needs import CallKind
from antiphon.calls.session_options import CallOptions
from antiphon.results import Heard
from antiphon.transcription.labels import speaker_of
from antiphon.transport.routing import is_named
from antiphon.v1.lm_pb2 import LmServiceGetInfoResponse
from antiphon_gateway.accounts import Account
from antiphon_gateway.agents.assistant import Assistant
from antiphon_gateway.outcomes import outcome
from antiphon_gateway.recording import CallRecording
from antiphon_gateway.settings import GatewaySettings
from antiphon_gateway.uploads import Upload
from antiphon_runtime.access.keys import Key

_Send: TypeAlias = Callable[[Chunk], Awaitable[None]]
_MOST_PARTS = 16  # of one upload at once; each holds a slot and about 4 MB
_LONGEST_VOICE = 300  # characters
_OPENAI_MODEL = re.compile(r"whisper-1|tts-1.*|gpt-.*")  # one of which its clients always send
_PATH_OR_URL = re.compile(r"^/|://|(^|/)\.\.?/")


@dataclass(frozen=True)
class Backend:
    """The codec and LM services, as one request reaches them."""

    settings: GatewaySettings
    services: AsyncSession  # whose connections all requests share
    call_id: str
    account: Account
    query: Mapping[str, str]  # without any token
    model_name: str | None = None  # for where several models could serve the request
    assistant: Assistant | None = None

    @property
    def call(self) -> dict[str, Any]:
        """The arguments for each call that the request makes."""
        return {"id": self.call_id, "model": self.model_name}

    @contextlib.asynccontextmanager
    async def session(self, **options: Any) -> AsyncIterator[AsyncSession]:
        """A session for this request. Check any caller's voice with `voice_name` first."""
        async with self.services.with_options(**options) as session:
            (note_idle := outcome.get().note_idle)(False)
            try:
                yield session
            finally:
                note_idle(True)

    def recording(self, agent: AgentCall | None = None) -> contextlib.closing[CallRecording]:
        return contextlib.closing(CallRecording(self.settings.record, self.call_id, agent))

    async def relay(
        self, chunks: AsyncGenerator[Chunk, None], send: _Send, agent: AgentCall | None = None
    ) -> None:
        """Sends a conversation's chunks to its caller, and records them."""
        with self.recording(agent) as recording:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    recording.add(chunk)
                    await send(chunk)

    async def run_agent(self, loop: AgentLoop, send: _Send) -> None:
        """Relays an agent's call. Raises `Error` if the agent fails."""
        await self.relay(loop.chunks(), send, loop.call)
        if loop.runner.error:
            raise loop.runner.error

    async def models(self) -> list[LmServiceGetInfoResponse]:
        """Those that are up, and that the request's key may use."""
        return list(filter(self.account.may_use, await self.services.models()))

    async def model(self, call: CallKind) -> LmServiceGetInfoResponse:
        """The model that would serve this kind of call."""
        return await self.services.find_model(call, self.model_name)

    async def speaker(
        self, voice: str | None, prompt: str | None, is_optional: bool = False
    ) -> tuple[LmServiceGetInfoResponse, CallOptions]:
        """The dialogue or translation model for a call, and the session's options for its persona.

        A model that takes the persona is preferred. Any other refuses it, unless it `is_optional`.
        """
        persona = CallOptions(voice=voice, prompt=prompt or None)
        model = await self.services.with_options(**persona).find_model("stream", self.model_name)
        if not model.output_codebooks:
            raise InvalidInput(f"{model.model} is not a dialogue model, which this route needs")
        return model, CallOptions() if is_optional and not model.HasField("personas") else persona

    def naming(self, name: str | None) -> Self:
        """The backend for the model of this name, if one is given."""
        return replace(self, model_name=name or self.model_name)

    async def preferring(self, name: object) -> Self:
        """The backend for the model of this name. An unknown one, as `whisper-1`, is ignored."""
        return self.naming(await self.known(name))

    async def known(self, name: object) -> str | None:
        """The name, unless it is sure that no model has it. A model that is down may."""
        if not name or not isinstance(name, str):
            return None
        router = await self.services.router()
        await router.describe()
        may_be_down = router.has_unknown_address and not _OPENAI_MODEL.fullmatch(name)
        return name if may_be_down or any(is_named(lm, name) for lm in router.models) else None

    async def hear(
        self, file: Upload, fields: Mapping[str, Any], turns: bool = False, **options: Any
    ) -> AsyncGenerator[Heard, None]:
        """Checks an upload, and gives its transcription a frame at a time. That is bulk work.

        The request's `fields` may choose a track or a channel, or ask for several calls at once.
        """
        track, channel = (number(fields.get(name), name, int) for name in ("track", "channel"))
        warn, sharing = outcome.get().warnings.append, _sharing(fields, self.account.key)
        recording = Recording(file, track=track, channel=channel, on_warning=warn)
        await file.check_duration(self.settings.max_duration, track)
        session = self.services.with_options(**options)
        return session.transcribe_frames(recording, turns=turns, **sharing, **self.call)


def speaker_field(word: Word) -> dict[str, str]:
    """What to add to a word's JSON if the channels were split."""
    return {} if (speaker := speaker_of(word)) is None else {"speaker": speaker}


def voices_of(model: LmServiceGetInfoResponse) -> list[str]:
    return [*model.speech.voices, *model.personas.voices]


def voice_name(given: object) -> VoiceName | None:
    """A caller's voice, as a name that no session opens as a file. It may have slashes."""
    if given is None or given == "":
        return None
    is_text = isinstance(given, str) and given.isprintable() and len(given) <= _LONGEST_VOICE
    if not is_text or _PATH_OR_URL.search(str(given)):
        raise InvalidInput(
            "a voice must be the name of one of the model's own, not a path or a URL"
        )
    return VoiceName(str(given))


def number(given: Any, name: str, kind: type[int] | type[float] = float) -> Any:
    """Parses a number from a query, a form or JSON. An absent or empty value gives None."""
    if given is None or given == "":
        return None
    try:
        return kind(given)
    except (OverflowError, TypeError, ValueError):
        raise InvalidInput(f"{name} must be a {'whole ' * (kind is int)}number") from None


def boolean(given: object, name: str, default: bool) -> bool:
    """Parses a truth value, however a client's language prints it."""
    if given is None or given == "":
        return default
    if (word := str(given).lower()) not in ("true", "1", "false", "0"):
        raise InvalidInput(f"{name} must be true or false")
    return word in ("true", "1")


def choice(values: Mapping[str, Any], name: str, *choices: str) -> Any:
    """A field's value, which must be one of `choices`. The default is the first of them."""
    if (value := values.get(name) or choices[0]) not in choices:
        raise InvalidInput(f"{name} must be one of {', '.join(choices)}")
    return value


def speech_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for `speak` that any speech route takes beside its protocol's own fields."""
    return {
        "language": values.get("language") or None,
        "clean": boolean(values.get("clean"), "clean", default=True),
        "guidance": number(values.get("guidance"), "guidance"),
        "padding_bonus": number(values.get("padding_bonus"), "padding_bonus"),
        "codebooks": number(values.get("codebooks"), "codebooks", int),
    }


def _sharing(fields: Mapping[str, Any], key: Key | None) -> dict[str, Any]:
    """How an upload is shared out among calls: in parts, or a call for each speaker's channel."""
    parts, speakers = str(fields.get("parallel") or ""), str(fields.get("speakers") or "")
    if parts.isdecimal():
        parallel = min(number(parts, "parallel", int), _MOST_PARTS)
    else:
        parallel = _MOST_PARTS * boolean(parts, "parallel", default=False)
    parallel = min(parallel, (key and key.max_calls) or parallel)
    split = boolean(fields.get("split"), "split", default=False)
    return {"parallel": parallel, "split": speakers.split(",") if speakers else split}
