"""The asynchronous session, which is also the implementation under the blocking one."""

import contextlib
import copy
import os
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import NamedTuple, Self, Unpack

from antiphon.agents.call import Agent
from antiphon.agents.loop import AgentLoop, AgentOptions
from antiphon.agents.observer import Observer
from antiphon.atomic_files import atomic_file, check_distinct
from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import Encoding
from antiphon.audio.source import Pcm
from antiphon.call import AsyncCall
from antiphon.calls.bulk import priority_of_text
from antiphon.calls.needs import CallKind, need_of, voice_need
from antiphon.calls.session_options import CallOptions
from antiphon.calls.speak_stream import check_speaks_text
from antiphon.calls.speech_call import SpeechOptions, Text, speak, speech_config
from antiphon.calls.stream_call import StreamCall
from antiphon.calls.transcription_job import TranscribeOptions, TranscriptionJob
from antiphon.client import AsyncClient
from antiphon.errors import InvalidInput
from antiphon.hosting.deployment import Deployment, Models
from antiphon.results import Chunk, Event, Heard
from antiphon.security import Tls
from antiphon.steering import CallControls
from antiphon.transcription.turns import TurnRule
from antiphon.transport.identity import is_same_codec
from antiphon.transport.replicas import Replicas
from antiphon.transport.routing import LmInfo, Router, is_named, list_models
from antiphon.transport.services import CODEC, LM
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.wire.metadata import checked_call_id, new_call_id


class Info(NamedTuple):
    codec: codec_pb2.CodecServiceGetInfoResponse
    lm: lm_pb2.LmServiceGetInfoResponse


class AsyncSession(AsyncClient):
    """Calls a model through a codec service and an LM service. `Session` is the blocking form.

    Each `stream`, `transcribe` or `speak` is a new call, and several may run at once. Where
    the addresses lead to several models, a call goes to the one that can serve it. If more than one
    can, its `model` argument names it. A call's `id` is in the servers' logs.

    Args:
        codec, lm: `host:port`, or several joined by commas, to choose among. The defaults are
            `ANTIPHON_CODEC` and `ANTIPHON_LM`, then `localhost:50051` and `localhost:50052`.
        model: A folder or hub id, or a list of them, which the session runs itself until closed.
        precision: That of the LM which the session runs.
        token: The services' bearer token. The default is `ANTIPHON_TOKEN`.
        tls: A `Tls`, or True to trust the system's authorities. The default is `ANTIPHON_TLS_*`.
        resume_timeout: Seconds that a call whose server is gone looks for another; 15 by default.
            0 turns resuming off, and keeps no history.
        options: The voice, the prompt and the sampling of each call; see `CallOptions`.
    """

    def __init__(
        self,
        codec: str | None = None,
        lm: str | None = None,
        *,
        model: Models | None = None,
        precision: str | None = None,
        token: str | None = None,
        tls: Tls | bool | None = None,
        resume_timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> None:
        deployment = Deployment(
            {CODEC: codec, LM: lm}, model, precision, token, tls, resume_timeout
        )
        super().__init__(deployment, options)

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """A session on the same services, with another voice, prompt, sampling or `max_frames`.

        Closing it ends only its own calls.
        """
        session, own = copy.copy(self), self._context
        AsyncClient.__init__(session, own.deployment, own.options.given | options, is_borrowed=True)
        return session

    async def info(self, model: str | None = None) -> Info:
        """What an LM service and its codec service say of their models and their free slots.

        Of several models, it describes the one that is named, or else the first.
        """
        codecs = await (await self._context.codec()).describe()
        models = await self.models()
        if not (lm := next((one for one in models if is_named(one, model)), None)):
            raise InvalidInput(
                f"no model is named {model!r}; those at hand are {list_models(models)}"
            )
        return Info(next((c for c in codecs if is_same_codec(c.codec, lm.codec)), codecs[0]), lm)

    async def models(self) -> list[LmInfo]:
        """What each model that can be reached says of itself, in the order of the addresses."""
        return await (await self.router()).describe()

    async def router(self) -> Router:
        return await self._context.deployment.router()

    async def replicas(self) -> list[Replicas]:
        """The codec's, and the LMs'."""
        return [await self._context.codec(), (await self.router()).replicas]

    async def find_model(self, call: CallKind, model: str | None = None) -> LmInfo:
        """The model that a "stream", "transcribe" or "speak" call would go to."""
        need = need_of(call, model, self._context.options.has_persona)
        return (await self._context.route(need)).info

    async def find_voice(self, model: str | None = None) -> LmInfo:
        """The model that would speak for an agent."""
        own = self._context.options
        return (await self._context.route(voice_need(model, own.voice, own.prompt))).info

    def stream(
        self,
        pcm: Pcm | None,
        sample_rate: float | None = None,
        *,
        encoding: Encoding = "pcm16",
        transcribe: bool | str = False,
        turns: TurnRule | bool | None = None,
        output_rate: int | None = None,
        output_encoding: Encoding = "pcm16",
        bulk: bool | None = None,
        model: str | None = None,
        id: str | None = None,
    ) -> AsyncCall:
        """A call that yields one chunk for each 80 ms frame of the audio, as soon as that is in.

        A speech-to-text model gives a few more chunks, for the silence that flushes its text, and
        a translation goes on until the model is done.

        Args:
            pcm: A file, a float or int16 array, bytes in the given `encoding`, or an iterable of
                arrays or bytes, which may be live. With None, the model talks by itself.
            sample_rate: By default 24,000 Hz, or 8,000 for mu-law and A-law. A file has its own.
            transcribe: True, or a speech-to-text model's name, for the caller's words in `heard`.
            turns: When `heard` has a `TurnEnd`, as for `transcribe`.
            output_rate, output_encoding: Of each chunk's `data`, with the same default rates.
            bulk: Whether the call yields to live ones, and queues for a slot. Unset, a file or a
                whole array yields, and unless the call is a dialogue, it queues too.
        """
        call_id, controls = checked_call_id(id), CallControls()
        output = OutputFormat(output_rate, output_encoding)
        call = StreamCall(pcm, sample_rate, encoding, transcribe, turns, output, bulk, model)
        return AsyncCall(call_id, controls, call.run(self._context, call_id, controls))

    async def transcribe(
        self,
        pcm: Pcm,
        sample_rate: float | None = None,
        *,
        on_progress: Callable[[float], None] | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> AsyncGenerator[Event, None]:
        """Yields each `Word` as it is recognised, each `TurnEnd`, and each `Marker` put in `pcm`.

        Args:
            on_progress: Is told the seconds transcribed so far, and must not block.
            options: See `TranscribeOptions`. With `split`, every event has a `speaker`.
        """
        frames = self.transcribe_frames(pcm, sample_rate, **options)
        async with contextlib.aclosing(frames):
            async for _, events, seconds in frames:
                for event in events:
                    yield event
                if on_progress:
                    on_progress(seconds)

    def transcribe_frames(
        self, pcm: Pcm, sample_rate: float | None = None, **options: Unpack[TranscribeOptions]
    ) -> AsyncGenerator[Heard, None]:
        """As `transcribe`, but a frame at a time, and once more with no chunk at the end.

        With `split` or `parallel` there are several calls, and never a chunk.
        """
        return TranscriptionJob(pcm, sample_rate, options).run(self._context)

    def speak(
        self,
        text: Text,
        *,
        output_rate: int | None = None,
        output_encoding: Encoding = "pcm16",
        bulk: bool | None = None,
        model: str | None = None,
        id: str | None = None,
        **options: Unpack[SpeechOptions],
    ) -> AsyncGenerator[Chunk, None]:
        """Yields the speech of a text, or of its parts as they come, a sentence at a time.

        Args:
            output_rate, output_encoding: Of each chunk's `data`, as for `stream`.
            bulk: Whether the call yields to live ones, and queues for a slot. Unset, a whole text
                of more than 300 characters does.
            options: How the text is read and spoken; see `SpeechOptions`.
        """
        config = speech_config(options)
        output, priority = OutputFormat(output_rate, output_encoding), priority_of_text(text, bulk)
        return speak(self._context, text, config, output, priority, model, checked_call_id(id))

    def run_agent(
        self,
        agent: Agent,
        line: Pcm,
        sample_rate: float | None = None,
        **options: Unpack[AgentOptions],
    ) -> AsyncGenerator[Chunk, None]:
        """Runs `agent(call)` on a line, and yields what to play for each of the line's frames.

        It ends when the agent returns, raises or hangs; the last two are logged.

        Args:
            line: The caller's audio, as for `stream`. A `KeyPress` may be among its blocks.
            options: See `AgentOptions`.
        """
        return self.agent_loop(agent, line, sample_rate, options, Observer()).chunks()

    def agent_loop(
        self,
        agent: Agent,
        line: Pcm,
        sample_rate: float | None,
        options: AgentOptions,
        observer: Observer,
    ) -> AgentLoop:
        """What `run_agent` runs, for a protocol that must follow the call more closely."""
        return AgentLoop(self._context, agent, line, sample_rate, options, observer)

    async def save_voice(self, path: str | os.PathLike[str], *, model: str | None = None) -> None:
        """Clones the recording that is this session's voice, and saves it for use as a `voice`."""
        if (voice := self._context.options.held_voice) is None:
            raise InvalidInput("there is no recording to clone; give its file as the voice")
        check_distinct(Path(path), voice.path)
        check_speaks_text(lm := await self.find_model("speak", model))
        await voice.announce(lm, await self._context.codec(), new_call_id())
        with atomic_file(Path(path)) as file:
            file.write(voice.data)
