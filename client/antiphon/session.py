"""The asynchronous session, which is also the implementation under the blocking one."""

import contextlib
import copy
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from antiphon.atomic_files import atomic_file, check_distinct
from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.call import AsyncCall
from antiphon.calls.audio_call import AudioCall, CallOptions
from antiphon.calls.bulk import priority_of
from antiphon.calls.feeder import Feeder, MarkerFeeder
from antiphon.calls.listener import Listener
from antiphon.calls.needs import CallKind, listener_need, need_of
from antiphon.calls.persona import Persona
from antiphon.calls.session_options import SessionOptions
from antiphon.calls.speak_stream import SpeakStream, check_speaks_text
from antiphon.calls.speech_call import Text, check_text, speech_chunks
from antiphon.client import AsyncClient, Deployment, Models
from antiphon.errors import InvalidInput
from antiphon.options import checked_integer, checked_number, checked_text
from antiphon.results import Chunk, Event
from antiphon.security import Tls
from antiphon.steering import CallControls, Injection, SessionControls
from antiphon.transcription.job import TranscriptionJob
from antiphon.transcription.recognizer import Recognizer
from antiphon.transcription.turns import TurnRule
from antiphon.transport.identity import check_codec, is_same_codec
from antiphon.transport.metadata import checked_call_id, new_call_id
from antiphon.transport.routing import LmInfo, Need, Route, Router, is_named, list_models
from antiphon.transport.services import CODEC, LM
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.speech_pb2 import SpeakConfig


class Info(NamedTuple):
    codec: codec_pb2.CodecServiceGetInfoResponse
    lm: lm_pb2.LmServiceGetInfoResponse


class Heard(NamedTuple):
    chunk: Chunk | None
    events: list[Event]
    seconds: float  # of the audio, transcribed so far


class AsyncSession(AsyncClient):
    """Calls a model through a codec service and an LM service. `Session` is its blocking twin.

    Each `stream`, `transcribe` or `speak` is a new call, and several may run at once. Where
    the addresses lead to several models, a call goes to the one that can serve it. If more than one
    can, its `model` argument names it. A call's `id` is in the servers' logs.

    Args:
        codec, lm: `host:port`, or several joined by commas, to choose among. The defaults are
            `ANTIPHON_CODEC` and `ANTIPHON_LM`, then `localhost:50051` and `localhost:50052`.
        model: A folder or hub id, or a list of them, which the session runs itself until closed.
        precision: That of the LM which the session runs.
        temperature, text_temperature: 0 is greedy. Unset, these take the model's defaults.
        top_k, text_top_k: 0 admits every token. Unset, these take the model's defaults.
        guidance: Classifier-free guidance, for Hibiki and Kyutai TTS.
        pad_mult: Multiplies the probability of padding by e to this power; higher talks less.
        repetition_penalty, repetition_penalty_context: Make the last text tokens, 64 by default,
            less likely to come again. A penalty of 1 is none.
        seed: Fixes the random draws of each call.
        max_frames: Ends each call after this many frames.
        voice: The name of one of the model's voices, or a recording's or a voice's file.
            A `VoiceName` is never taken for a file.
        prompt: The role for PersonaPlex to play.
        token: The services' bearer token. The default is `ANTIPHON_TOKEN`.
        tls: A `Tls`, or True to trust the system's authorities. The default is `ANTIPHON_TLS_*`.
        resume_timeout: Seconds that a call whose server is gone looks for another; 15 by default.
            0 turns resuming off, and keeps no history.
    """

    def __init__(
        self,
        codec: str | None = None,
        lm: str | None = None,
        *,
        model: Models | None = None,
        precision: str | None = None,
        temperature: float | None = None,
        text_temperature: float | None = None,
        top_k: int | None = None,
        text_top_k: int | None = None,
        guidance: float | None = None,
        pad_mult: float | None = None,
        repetition_penalty: float | None = None,
        repetition_penalty_context: int | None = None,
        seed: int | None = None,
        max_frames: int | None = None,
        voice: str | os.PathLike[str] | None = None,
        prompt: str | None = None,
        token: str | None = None,
        tls: Tls | bool | None = None,
        resume_timeout: float | None = None,
    ) -> None:
        addresses = {CODEC: codec, LM: lm}
        super().__init__(Deployment(addresses, model, precision, token, tls, resume_timeout))
        self._options = SessionOptions(
            temperature=temperature,
            text_temperature=text_temperature,
            top_k=top_k,
            text_top_k=text_top_k,
            guidance=guidance,
            pad_mult=pad_mult,
            repetition_penalty=repetition_penalty,
            repetition_penalty_context=repetition_penalty_context,
            seed=seed,
            max_frames=max_frames,
            voice=voice,
            prompt=prompt,
        )
        self._controls = SessionControls()

    def with_options(self, **options: Any) -> Self:
        """A session on the same services, with another voice, prompt, sampling or `max_frames`.

        Closing it ends only its own calls.
        """
        session = copy.copy(self)
        AsyncClient.__init__(session, self._deployment, is_borrowed=True)
        session._options, session._controls = replace(self._options, **options), SessionControls()
        return session

    async def close(self) -> None:
        """Ends this session's open calls, and stops any services that it started."""
        self._controls.close()
        await super().close()

    async def info(self, model: str | None = None) -> Info:
        """What an LM service and its codec service say of their models and their free slots.

        Of several models, it describes the one that is named, or else the first.
        """
        codecs = await (await self._deployment.codec()).describe()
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
        return await self._deployment.router()

    async def find_model(self, call: CallKind, model: str | None = None) -> LmInfo:
        """The model that a "stream", "transcribe" or "speak" call would go to."""
        return (await self._route(need_of(call, model, self._options.has_persona))).info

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
        if transcribe and pcm is None:
            raise InvalidInput("a one-way call has no caller to transcribe")
        if turns and not transcribe:
            raise InvalidInput("turns are found in the caller's words; add transcribe=True")
        call_id, controls = checked_call_id(id), CallControls(self._controls)
        config, output = (
            self._options.generate_config(pcm is None),
            OutputFormat(output_rate, output_encoding),
        )
        options = CallOptions(config, None, self._options.max_frames, controls, output)

        async def chunks() -> AsyncGenerator[Chunk, None]:
            with self._controls.running(controls):
                source = None if pcm is None else AudioSource(pcm, sample_rate, encoding)
                codec = await self._deployment.codec()
                lm = await self._route(
                    need_of("stream", model, self._options.has_persona, pcm is None)
                )
                priority = priority_of(pcm, bulk, lm.info.kind == lm_pb2.MODEL_KIND_DIALOGUE)
                async with self._new_pipeline(call_id, priority) as pipeline:
                    feeder, listener = Feeder(lm.info, source.frames()) if source else None, None
                    if transcribe and source:
                        stt = await self._route_listener(lm.info, transcribe)
                        listener = Listener(pipeline, stt, turns)
                        feeder = MarkerFeeder(lm.info, source, listener.transcriber, stt.info)
                    own = replace(options, persona=await self._persona_for(lm.info))
                    call = await AudioCall.open(pipeline, codec, lm, own, listener)
                    async for chunk in call.chunks(feeder):
                        yield chunk

        return AsyncCall(call_id, controls, chunks())

    def inject(self, text: str, *, interruptible: bool = False) -> Injection:
        """As a call's `inject`, but for every running `stream` call, or else for the next one."""
        self._controls.inject(injection := Injection(text, interruptible))
        return injection

    def mute(self, on: bool = True) -> None:
        """Keeps the model silent, though listening, in every `stream` call until released."""
        self._controls.muted = bool(on)

    async def transcribe(
        self,
        pcm: Pcm,
        sample_rate: float | None = None,
        *,
        encoding: Encoding = "pcm16",
        turns: TurnRule | bool | None = None,
        on_progress: Callable[[float], None] | None = None,
        split: bool | Sequence[str] = False,
        parallel: bool | int = False,
        bulk: bool | None = None,
        model: str | None = None,
        id: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yields each `Word` as it is recognised, each `TurnEnd`, and each `Marker` put in `pcm`.

        `turns` is a rule, True for the default rule, or False for no `TurnEnd`. Unset, turns are
        reported if the model has pause heads. `on_progress` is told the seconds transcribed so
        far, and must not block. A `bulk` call yields to live ones, and queues for a slot; unset,
        files and whole arrays are bulk.

        Args:
            split: True, or a name for each channel, to transcribe each channel as a speaker.
                Every event then has a `speaker`.
            parallel: True, or how many at once, to cut a recording in its pauses into parts that
                run together. True is 16.
        """
        frames = self.transcribe_frames(
            pcm,
            sample_rate,
            encoding=encoding,
            turns=turns,
            split=split,
            parallel=parallel,
            bulk=bulk,
            model=model,
            id=id,
        )
        async with contextlib.aclosing(frames):
            async for _, events, seconds in frames:
                for event in events:
                    yield event
                if on_progress:
                    on_progress(seconds)

    async def transcribe_frames(
        self,
        pcm: Pcm,
        sample_rate: float | None = None,
        *,
        encoding: Encoding = "pcm16",
        turns: TurnRule | bool | None = None,
        split: bool | Sequence[str] = False,
        parallel: bool | int = False,
        bulk: bool | None = None,
        model: str | None = None,
        id: str | None = None,
    ) -> AsyncGenerator[Heard, None]:
        """As `transcribe`, but a frame at a time, and once more with no chunk at the end.

        With `split` or `parallel` there are several calls, and never a chunk.
        """
        new_pipeline = partial(self._new_pipeline, checked_call_id(id))
        job = TranscriptionJob(
            pcm, sample_rate, encoding, split=split, parallel=parallel, bulk=bulk
        )
        codec, lm = await self._deployment.codec(), await self._route(need_of("transcribe", model))
        persona = await self._persona_for(lm.info)
        options = CallOptions(self._options.transcribe_config(), persona, self._options.max_frames)
        reports = job.run(Recognizer(codec, lm, options, turns, new_pipeline))
        async with contextlib.aclosing(reports):
            async for chunk, events, seconds, _ in reports:
                yield Heard(chunk, events, seconds)

    async def speak(
        self,
        text: Text,
        *,
        steps: int | None = None,
        spell_numbers: bool = True,
        clean: bool = True,
        language: str | None = None,
        guidance: float | None = None,
        padding_bonus: float | None = None,
        codebooks: int | None = None,
        second_voice: str | None = None,
        output_rate: int | None = None,
        output_encoding: Encoding = "pcm16",
        model: str | None = None,
        id: str | None = None,
    ) -> AsyncGenerator[Chunk, None]:
        """Yields the speech of a text, or of its parts as they come, a sentence at a time.

        Args:
            steps: Of Pocket TTS's flow head. More take longer, and may sound better.
            spell_numbers: Puts the numbers, prices, times and dates of English text into words.
            clean: Drops what nobody would read aloud: Markdown's marks, emoji and control codes.
            language: The text's, such as "cs", if it is not the model's own.
            guidance: How strongly Kyutai TTS keeps to its voice.
            padding_bonus: Slows Kyutai TTS down, or if negative, speeds it up; -2 to 2 is usual.
            codebooks: How many Kyutai TTS generates. Fewer are faster, and sound worse.
            second_voice: The other voice of a dialogue, in which `<turn/>` changes the speaker.
            output_rate, output_encoding: Of each chunk's `data`, as for `stream`.
        """
        check_text(text)
        call_id, output = checked_call_id(id), OutputFormat(output_rate, output_encoding)
        options, config = self._options, self._options.speak_config()
        config.MergeFrom(
            SpeakConfig(
                steps=checked_integer("steps", steps, least=1),
                keep_digits=not spell_numbers,
                keep_markup=not clean,
                language=checked_text("language", language or ""),
                guidance=checked_number("guidance", guidance),
                padding_bonus=checked_number("padding_bonus", padding_bonus),
                codebooks=checked_integer("codebooks", codebooks, least=1),
                second_voice=checked_text("second_voice", second_voice or ""),
            )
        )
        codec, lm = await self._deployment.codec(), await self._route(need_of("speak", model))
        check_speaks_text(lm.info)
        if options.prompt:
            raise InvalidInput(f"{lm.info.model} takes no prompt; give the text to `speak`")
        held_voice = options.held_voice
        if (name := options.voice_name(lm.info.speech)) is not None:
            config.voice_name, held_voice = name, None
        async with self._new_pipeline(call_id) as pipeline:
            speaker = SpeakStream(pipeline, lm, codec, config, held_voice)
            async for chunk in speech_chunks(
                pipeline, speaker, codec, text, options.max_frames, output
            ):
                yield chunk

    async def save_voice(self, path: str | os.PathLike[str], *, model: str | None = None) -> None:
        """Clones the recording that is this session's voice, and saves it for use as a `voice`."""
        if (voice := self._options.held_voice) is None:
            raise InvalidInput("there is no recording to clone; give its file as the voice")
        check_distinct(Path(path), voice.path)
        check_speaks_text(lm := await self.find_model("speak", model))
        await voice.announce(lm, await self._deployment.codec(), new_call_id())
        with atomic_file(Path(path)) as file:
            file.write(voice.data)

    async def _route(self, need: Need) -> Route:
        return await (await self._deployment.router()).route(need)

    async def _route_listener(self, speaker: LmInfo, transcribe: bool | str) -> Route:
        if not speaker.output_codebooks:
            raise InvalidInput(
                f"{speaker.model} does not speak, so `transcribe=True` has no conversation to "
                "follow; list a dialogue model too, or call `transcribe`"
            )
        stt = await self._route(
            listener_need(speaker, transcribe if isinstance(transcribe, str) else None)
        )
        check_codec(
            stt.info.codec, speaker.codec, stt.info.model, f"one encoder with {speaker.model}"
        )
        return stt

    async def _persona_for(self, lm: LmInfo) -> Persona | None:
        """The session's voice and prompt, which a model that cannot take them will refuse.

        A transcription has no voice. So it leaves them to any other model here that takes them.
        """
        options, models = self._options, (await self.router()).models
        has_taker = any(
            other.HasField("personas") or (other.HasField("speech") and not options.prompt)
            for other in models
        )
        return None if lm.HasField("transcription") and has_taker else options.persona
