"""What the web page calls. These routes grow with it, and are not for other clients."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from aiohttp import web

from antiphon import AsyncCall, AsyncSession, Chunk, Error, Idle, Injection, InvalidInput, Word
from antiphon.agents.loop import AgentOptions
from antiphon.agents.observer import Observer
from antiphon.audio.encoding import to_pcm16
from antiphon.audio.files import AudioFile
from antiphon.audio.source import AudioSource
from antiphon.calls.needs import can_listen_to
from antiphon.frames import FRAME_RATE, SAMPLE_RATE, Samples, frames_covering, silence
from antiphon.options import LONGEST_SPEECH
from antiphon.results import Event
from antiphon.transport.routing import LmInfo
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE, ModelKind
from antiphon_gateway.backend import Backend, number, voice_name, voices_of
from antiphon_gateway.errors import Forbidden, TooLarge, for_caller
from antiphon_gateway.sockets import Socket, json_object, until_first_ends
from antiphon_gateway.uploads import UPLOADS, Upload

_TIME_TO_ANSWER = 8.0  # seconds of silence after a file, for a dialogue model
_LONGEST_WAIT = 30.0  # seconds, for the setup and for each part of an upload


async def model(_: web.Request, backend: Backend) -> web.StreamResponse:
    """Describes the first or the named model, lists them all, and gives the gateway's limits."""
    if not (models := await backend.models()):
        raise Forbidden(f"the key {backend.account.name} may use none of the models")
    info = (await backend.services.info(backend.model_name or models[0].model)).lm
    backend.account.check_model(info)
    listed = [_describe(one, models) for one in models]
    if backend.assistant:
        listed.insert(0, await _describe_assistant(backend))
    return web.json_response(
        _describe(info, models)
        | {
            "models": listed,
            "maxUpload": int(backend.settings.max_upload * 1e6),
            "maxText": LONGEST_SPEECH,
        }
    )


def _describe(info: LmInfo, models: list[LmInfo]) -> dict[str, Any]:
    is_two_way = info.input_codebooks and info.output_codebooks
    listeners = (other.model for other in models if can_listen_to(info, other))
    return {
        "model": info.model,
        "kind": ModelKind.Name(info.kind).removeprefix("MODEL_KIND_").lower(),
        "voices": voices_of(info),
        "defaultVoice": info.speech.default_voice,
        "takesPrompt": info.HasField("personas"),
        "takesVoiceFile": info.HasField("personas") or info.speech.max_voice_bytes > 0,
        "clonesVoices": not info.speech.cannot_clone,  # if not, that file cannot be a recording
        "maxPersona": info.personas.max_length,
        "listener": next(listeners, None) if is_two_way else None,
        "answerLag": max(0, info.output_delay - 1),
    }


async def _describe_assistant(backend: Backend) -> dict[str, Any]:
    """It is offered as one more model. If nothing can speak for it, a call will say so."""
    speaker, settings = LmInfo(), backend.settings
    with contextlib.suppress(Error):
        speaker = await backend.services.find_voice()
    name = (settings.agent or "").rpartition(":")[2] or settings.chat_model or "Assistant"
    own = {"model": name, "kind": "agent", "takesPrompt": False, "answerLag": 0}
    return _describe(speaker, []) | own


async def live(request: web.Request, backend: Backend) -> web.StreamResponse:
    """The page's WebSocket, which carries one call of any kind.

    The page sends PCM16 at `rate`, then a text message to end. It gets the JSON events `ready`,
    `frame`, and `done` or `error`, and after each frame of speech its PCM16 at 24 kHz.

    The first message is a `_Setup` as JSON, followed by the bytes of its uploads, each part of
    which is answered with `uploaded`. During a conversation, the page may
    send `{"say": TEXT}` and `{"mute": BOOLEAN}`.
    """
    socket = Socket()

    async def report(error: Error) -> None:
        await socket.send_json(
            {"type": "error", "kind": type(error).__name__, "message": str(error)}
        )

    return await socket.run(request, _LiveCall(request, socket, backend).serve, report)


@dataclass(frozen=True)
class _Setup:
    """What the page asks of a call. Texts and files would not fit in its URL."""

    voice: str = ""
    prompt: str = ""
    listener: str = ""  # the speech-to-text model that writes down the caller's side
    text: str | None = None  # to speak, in a call that takes no audio
    agent: bool = False  # whether the call is to the gateway's agent
    voice_bytes: int = 0  # of a recording or a stored voice, which is uploaded first
    file_bytes: int = 0  # of the call's audio, which is uploaded next
    voice_name: str = ""  # of each of those files, as telephone audio is known only by its name
    file_name: str = ""

    @classmethod
    def parse(cls, message: bytes | str) -> "_Setup":
        fields = _fields_of(message)
        types = cls.__annotations__
        if not fields or not all(isinstance(fields[key], types.get(key, ())) for key in fields):
            raise InvalidInput("the first message must be the call's setup")
        return cls(**fields)


class _LiveCall(Observer):
    """One call on the page's socket."""

    def __init__(self, request: web.Request, socket: Socket, backend: Backend) -> None:
        self._query, self._socket, self._backend = request.query, socket, backend
        self._messages, self._uploads = socket.messages(), request.app[UPLOADS]
        self._blocks: asyncio.Queue[bytes | None] = asyncio.Queue(maxsize=1)  # None is the end
        self._conversation: AsyncCall | None = None
        self._unsaid: list[Injection] = []
        self._problems: list[Error] = []  # that an agent's call has outlived, still to be sent

    async def serve(self) -> None:
        self._backend.account.begin_call()  # here, as a browser is not told why a socket is refused
        setup = _Setup.parse(await self._next_message())
        recording = await self._upload("the voice file", setup.voice_bytes, setup.voice_name)
        file = await self._upload("the file", setup.file_bytes, setup.file_name)
        async with (
            recording.as_voice() if recording else contextlib.nullcontext() as voice,
            self._backend.session(
                voice=voice or voice_name(setup.voice), prompt=setup.prompt or None
            ) as session,
        ):
            if setup.agent:
                await self._talk_to_agent(session, file)
            elif setup.text is None:
                await self._hear(session, file, setup.listener)
            else:
                await until_first_ends(
                    self._speak(session, setup.text), self._read(takes_audio=False)
                )
        await self._send("done")

    def on_error(self, error: Error) -> None:
        self._problems.append(for_caller(error))

    async def _next_message(self) -> bytes | str:
        try:
            async with asyncio.timeout(_LONGEST_WAIT):
                return await anext(self._messages)
        except TimeoutError:
            raise Idle(f"the page sent nothing for {_LONGEST_WAIT:g} s") from None

    async def _upload(self, label: str, size: int, name: str) -> Upload | None:
        """Receives a file, if the size is not 0."""
        if not size:
            return None
        if size > (most := self._backend.settings.max_upload) * 1e6:
            raise TooLarge(f"{label} is too large: it may have {most:g} MB")
        file = self._uploads.new_file(label, name)
        while (left := size - file.tell()) > 0:
            part = await self._next_message()
            if isinstance(part, str) or not 0 < len(part) <= left:
                raise InvalidInput(f"{label} does not have the size that the setup gave")
            file.write(part)
            await self._send("uploaded", bytes=len(part))
        file.seek(0)
        return file

    async def _hear(self, session: AsyncSession, file: Upload | None, listener: str) -> None:
        """Runs a call that takes audio, from the page or from its upload."""
        info = await session.find_model("stream", self._backend.model_name)
        pause = _TIME_TO_ANSWER if info.kind == MODEL_KIND_DIALOGUE else 0
        audio, rate = self._audio(file, pause, in_real_time=info.output_codebooks > 0)
        if info.HasField("transcription"):
            call = self._transcribe(session, audio, rate)
        else:
            self._conversation = session.stream(
                audio, rate, transcribe=listener or False, **self._backend.call
            )
            call = self._converse(self._conversation)
        await until_first_ends(call, self._read(takes_audio=not file))

    async def _talk_to_agent(self, session: AsyncSession, file: Upload | None) -> None:
        async def send(chunk: Chunk) -> None:
            while self._problems:
                await self._send("refused", message=str(self._problems.pop(0)))
            await self._send_chunk(chunk, heard=_words(chunk.heard))

        if not (assistant := (backend := self._backend).assistant):
            raise InvalidInput("this gateway has no agent")
        options = AgentOptions(id=backend.call_id, timeout=assistant.timeout)
        audio, rate = self._audio(file, pause=0, in_real_time=True)
        loop = session.agent_loop(assistant.agent, audio, rate, options, self)
        await until_first_ends(backend.run_agent(loop, send), self._read(takes_audio=not file))

    def _audio(
        self, file: Upload | None, pause: float, in_real_time: bool
    ) -> tuple[AsyncIterator[Any], int | None]:
        """The call's audio, and its rate. `pause` is seconds of silence after a file."""
        if file:
            return self._file_audio(file, pause, in_real_time), SAMPLE_RATE
        return self._page_audio(), number(self._query.get("rate"), "rate", int)

    async def _read(self, takes_audio: bool) -> None:
        """Acts on the page's messages until it hangs up. Text that is no command ends its audio."""
        async for message in self._messages:
            command = _fields_of(message)
            if self._conversation and "say" in command:
                try:
                    self._unsaid.append(self._conversation.inject(command["say"]))
                except InvalidInput as error:  # which is no reason to end the call
                    await self._send("refused", message=str(error))
            elif self._conversation and "mute" in command:
                self._conversation.mute(command["mute"])
            elif takes_audio:
                takes_audio = isinstance(message, bytes)
                await self._blocks.put(message if isinstance(message, bytes) else None)

    async def _page_audio(self) -> AsyncIterator[bytes]:
        await self._send("ready")
        while (block := await self._blocks.get()) is not None:
            yield block

    async def _file_audio(
        self, file: Upload, pause: float, in_real_time: bool
    ) -> AsyncIterator[Samples]:
        await file.check_duration(self._backend.settings.max_duration)
        clock = asyncio.get_running_loop().time
        seconds = await asyncio.to_thread(_duration, file)
        await self._send("ready", seconds=seconds and seconds + pause)
        start, sent = clock(), 0
        async with contextlib.aclosing(_frames(file, pause)) as frames:
            async for frame in frames:
                if in_real_time:
                    await asyncio.sleep(start + sent / FRAME_RATE - clock())
                sent += 1
                yield frame

    async def _transcribe(
        self, session: AsyncSession, audio: AsyncIterator[Any], rate: int | None
    ) -> None:
        frames = session.transcribe_frames(audio, rate, **self._backend.call)
        async with contextlib.aclosing(frames):
            async for chunk, events, seconds in frames:
                text = "".join(f"{e.text} " if isinstance(e, Word) else "\n" for e in events)
                index = chunk and chunk.index
                await self._send(
                    "frame", index=index, text=text, seconds=seconds, heard=_words(events)
                )

    async def _converse(self, call: AsyncCall) -> None:
        async with call:
            with self._backend.recording() as recording:
                async for chunk in call:
                    recording.add(chunk)
                    self._unsaid = unsaid = [one for one in self._unsaid if not one.is_over]
                    await self._send_chunk(chunk, heard=_words(chunk.heard), unsaid=len(unsaid))

    async def _speak(self, session: AsyncSession, text: str) -> None:
        chunks = session.speak(text, bulk=False, **self._backend.call)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                if chunk.index == 0:
                    await self._send("ready")
                await self._send_chunk(chunk, words=_words(chunk.words))

    async def _send_chunk(self, chunk: Chunk, **fields: Any) -> None:
        seconds = (chunk.index + 1) / FRAME_RATE
        await self._send("frame", index=chunk.index, text=chunk.text, seconds=seconds, **fields)
        await self._socket.send_bytes(to_pcm16(chunk.audio))

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, **fields})


def _fields_of(message: bytes | str) -> dict[str, Any]:
    """The fields of a text message that is a JSON object. Any other message has none."""
    with contextlib.suppress(InvalidInput):
        if isinstance(message, str):
            return json_object(message)
    return {}


def _words(events: Iterable[Event]) -> list[dict[str, Any] | None]:
    """Words with their times, and None for the end of a turn."""
    return [asdict(event) if isinstance(event, Word) else None for event in events]


def _duration(upload: Upload) -> float | None:
    with AudioFile(upload) as file:
        upload.seek(0)
        return file.duration


async def _frames(file: Upload, pause: float) -> AsyncGenerator[Samples, None]:
    """A file's frames, followed by a pause."""
    async with contextlib.aclosing(AudioSource(file, None, "pcm16").frames()) as frames:
        async for frame in frames:
            yield frame
    for frame in silence(frames_covering(pause)):
        yield frame
