"""`/api/live`: the page's calls that run in real time."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from antiphon import AsyncCall, AsyncSession, Chunk, Error, Idle, Injection, InvalidInput, Recording
from antiphon.agents.loop import AgentOptions
from antiphon.agents.observer import Observer
from antiphon.audio.encoding import to_pcm16
from antiphon.audio.source import AudioSource
from antiphon.frames import FRAME_RATE, SAMPLE_RATE, Samples, frames_covering, silence
from antiphon.tasks import time_limit, until_first_ends
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon_gateway.backend import Backend, number, voice_name
from antiphon_gateway.errors import TooLarge, for_caller
from antiphon_gateway.outcomes import outcome
from antiphon_gateway.routes.page.events import error_event, new_warnings, words_of
from antiphon_gateway.routes.page.reply import TIME_TO_ANSWER, ReplyWatch
from antiphon_gateway.sockets import Socket, json_object
from antiphon_gateway.uploads import UPLOADS, Upload

_LONGEST_WAIT = 30.0  # seconds, for the setup, for each part of an upload, and for a last reply


async def live(request: web.Request, backend: Backend) -> web.StreamResponse:
    """The page's WebSocket, which carries one call of any kind.

    The page sends PCM16 at `rate`, then `end`, or `answer` to end after the model's reply. It gets
    the JSON events `ready`, `frame`, `warning`, and `done` or `error`. After each frame of speech
    comes its PCM16 at 24 kHz, followed by that of the uploaded file which it answers, if any.

    The first message is a `_Setup` as JSON, followed by the bytes of its uploads, each part of
    which is answered with `uploaded`. During a conversation, the page may
    send `{"say": TEXT}` and `{"mute": BOOLEAN}`.
    """
    socket = Socket()

    async def report(error: Error) -> None:
        await socket.send_json(error_event(error))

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
        self._reply, self._awaits_reply, self._plays_file = ReplyWatch(), False, False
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
        async with time_limit(
            _LONGEST_WAIT, Idle(f"the page sent nothing for {_LONGEST_WAIT:g} s")
        ):
            return await anext(self._messages)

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
        if file and not info.output_codebooks:
            raise InvalidInput("a recording to transcribe goes to /api/recording")
        audio, rate = self._audio(file, TIME_TO_ANSWER if info.kind == MODEL_KIND_DIALOGUE else 0)
        if info.HasField("transcription"):
            call = self._transcribe(session, audio, rate)
        else:
            self._conversation = session.stream(
                audio, rate, transcribe=listener or False, **self._backend.call
            )
            call = self._backend.relay(self._conversation, self._send_answer)
        await until_first_ends(call, self._read(takes_audio=not file))

    async def _talk_to_agent(self, session: AsyncSession, file: Upload | None) -> None:
        if not (assistant := (backend := self._backend).assistant):
            raise InvalidInput("this gateway has no agent")
        options = AgentOptions(id=backend.call_id, timeout=assistant.timeout)
        audio, rate = self._audio(file, TIME_TO_ANSWER)
        loop = session.agent_loop(assistant.agent, audio, rate, options, self)
        call = backend.run_agent(loop, self._send_answer)
        await until_first_ends(call, self._read(takes_audio=not file))

    def _audio(self, file: Upload | None, pause: float) -> tuple[AsyncIterator[Any], int | None]:
        """The call's audio, and its rate. `pause` is seconds of silence after a file."""
        if file:
            self._plays_file = True
            return self._file_audio(file, pause), SAMPLE_RATE
        rate = number(self._query.get("rate"), "rate", int)
        return self._page_audio(rate or SAMPLE_RATE), rate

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
                takes_audio, self._awaits_reply = isinstance(message, bytes), message == "answer"
                await self._blocks.put(message if isinstance(message, bytes) else None)

    async def _page_audio(self, rate: int) -> AsyncIterator[bytes]:
        await self._send("ready")
        seconds = 0.0
        while (block := await self._blocks.get()) is not None:
            seconds += len(block) / 2 / rate
            yield block
        for _ in range(frames_covering(_LONGEST_WAIT) if self._awaits_reply else 0):
            if self._reply.is_over(seconds):
                return
            yield bytes(2 * round(rate / FRAME_RATE))
            await asyncio.sleep(1 / FRAME_RATE)

    async def _file_audio(self, file: Upload, pause: float) -> AsyncIterator[Samples]:
        """Plays the file to the model in real time, as its answer is listened to."""
        await file.check_duration(self._backend.settings.max_duration)
        clock, seconds = asyncio.get_running_loop().time, await file.duration()
        await self._send("ready", seconds=seconds and seconds + pause)
        start, sent = clock(), 0
        recording = Recording(file, on_warning=outcome.get().warnings.append)
        async with contextlib.aclosing(_frames(recording, pause)) as frames:
            async for frame in frames:
                await asyncio.sleep(start + sent / FRAME_RATE - clock())
                sent += 1
                yield frame
                for warning in new_warnings():
                    await self._socket.send_json(warning)

    async def _transcribe(
        self, session: AsyncSession, audio: AsyncIterator[Any], rate: int | None
    ) -> None:
        frames = session.transcribe_frames(audio, rate, **self._backend.call)
        async with contextlib.aclosing(frames):
            async for chunk, events, seconds in frames:
                index = chunk and chunk.index
                await self._send("frame", index=index, seconds=seconds, heard=words_of(events))

    async def _send_answer(self, chunk: Chunk) -> None:
        """A chunk of a conversation, with a duplex model or with an agent."""
        while self._problems:
            await self._send("refused", message=str(self._problems.pop(0)))
        typed = self._unsaid[0].state if self._unsaid else None  # of the oldest text
        self._unsaid = [one for one in self._unsaid if not one.is_over]
        await self._send_chunk(chunk, heard=words_of(chunk.heard), typed=typed)

    async def _speak(self, session: AsyncSession, text: str) -> None:
        chunks = session.speak(text, bulk=False, **self._backend.call)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                if chunk.index == 0:
                    await self._send("ready")
                await self._send_chunk(chunk, words=words_of(chunk.words))

    async def _send_chunk(self, chunk: Chunk, **fields: Any) -> None:
        seconds = (chunk.index + 1) / FRAME_RATE
        await self._send("frame", index=chunk.index, text=chunk.text, seconds=seconds, **fields)
        self._reply.note(chunk)
        file = to_pcm16(chunk.caller_audio) if self._plays_file else b""
        await self._socket.send_bytes(to_pcm16(chunk.audio) + file)

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, **fields})


def _fields_of(message: bytes | str) -> dict[str, Any]:
    """The fields of a text message that is a JSON object. Any other message has none."""
    with contextlib.suppress(InvalidInput):
        if isinstance(message, str):
            return json_object(message)
    return {}


async def _frames(file: Recording, pause: float) -> AsyncGenerator[Samples, None]:
    """A file's frames, followed by a pause."""
    async with contextlib.aclosing(AudioSource(file, None, "pcm16").frames()) as frames:
        async for frame in frames:
            yield frame
    for frame in silence(frames_covering(pause)):
        yield frame
