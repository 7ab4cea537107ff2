"""A call that takes audio: microphone -> Encode -> Generate -> Decode -> speaker."""

import contextlib
import copy
import itertools
from collections import defaultdict
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

import numpy as np

from antiphon.audio.activity import ActivityDetector
from antiphon.audio.output import OutputFormat
from antiphon.calls.codec_streams import DecodeStream, EncodeStream, samples_of
from antiphon.calls.feeder import Feeder
from antiphon.calls.forcing import NOT_FORCED, Forced, TextForcer
from antiphon.calls.generate_stream import GenerateStream, chunk_of
from antiphon.calls.persona import Persona
from antiphon.calls.pipeline import Pipeline
from antiphon.frames import NO_AUDIO, Samples
from antiphon.results import Chunk, Event
from antiphon.steering import CallControls
from antiphon.transcription.transcriber import Transcriber
from antiphon.transport.replicas import Connector
from antiphon.transport.routing import LmInfo, Route
from antiphon.v1.common_pb2 import AudioFrame, CodeFrame
from antiphon.v1.lm_pb2 import GenerateConfig, GeneratedFrame, InputFrame


@dataclass(frozen=True)
class Listener:
    """A speech-to-text model that hears the same codes as the call's own model."""

    route: Route
    transcriber: Transcriber


@dataclass(frozen=True)
class AudioCallOptions:
    config: GenerateConfig
    persona: Persona | None = None
    max_frames: int | None = None
    controls: CallControls | None = None  # None if the call cannot be steered
    output: OutputFormat = field(default_factory=OutputFormat)
    listener: Listener | None = None


@dataclass(slots=True)
class _Frame:
    """All that is known of a chunk on its way. Each stage fills its own part in."""

    caller_audio: Samples | None = None
    caller_is_talking: bool = False
    forced: Forced = NOT_FORCED
    answer: GeneratedFrame | None = None
    overheard: GeneratedFrame | None = None  # the listener's answer
    audio: Samples | None = None


class AudioCall:
    """The streams of a dialogue, a translation or a transcription. Each answer feeds the next."""

    def __init__(
        self, pipeline: Pipeline, codec: Connector, lm: Route, options: AudioCallOptions
    ) -> None:
        self._pipeline, self._codec, self._route, self._options = pipeline, codec, lm, options
        self._info, listener = lm.info, options.listener
        self._forcer = options.controls and TextForcer(pipeline, options.controls, lm)
        self._listener: GenerateStream | None = None  # until it has ended
        self._decoder: DecodeStream | None = None
        self._frames: defaultdict[int, _Frame] = defaultdict(_Frame)  # by their chunk's index
        # The chunk that each stage comes to next.
        self._forced, self._answered, self._overheard = (itertools.count() for _ in range(3))
        self._delivered = 0
        self._has_all_audio = False
        # Frames of silence that are encoded before the caller's, for the listener alone.
        self._prefix = listener.route.info.transcription.prefix_frames if listener else 0

    async def open(self) -> None:
        """Takes a slot for each stream, the LMs' first as they are the scarcest."""
        pipeline, info, options = self._pipeline, self._info, self._options
        config = copy.deepcopy(options.config)
        if options.persona:
            persona = await options.persona.message(info, self._codec, pipeline.call_id)
            config.persona.CopyFrom(persona)
        if self._forcer:
            await self._forcer.wait_for_first_text()
            if (token := self._force(caller_is_talking=False)) is not None:
                config.first_text_token = token
        self._lm = GenerateStream(pipeline, self._route, config)
        await self._lm.open(self._on_answer, self._on_last_answer)
        codebooks = info.input_codebooks
        if options.listener:
            self._listener = GenerateStream(pipeline, options.listener.route, GenerateConfig())
            await self._listener.open(self._on_overheard, self._on_last_overheard)
            codebooks = max(codebooks, self._listener.info.input_codebooks)
        if not config.one_way:
            self._encoder = EncodeStream(pipeline, self._codec, codebooks, info)
            await self._encoder.open(self._on_codes, self._on_last_codes)
        if info.output_codebooks:
            self._decoder = DecodeStream(pipeline, self._codec, info.output_codebooks, info)
            await self._decoder.open(self._on_audio, self._on_last_audio)

    async def chunks(self, feeder: Feeder | None) -> AsyncGenerator[Chunk, None]:
        """Starts the input, and yields the chunks. A one-way call has no feeder."""
        pipeline, options, indices = self._pipeline, self._options, itertools.count()
        if feeder:
            self._feeder, frames = feeder, feeder.frames(options.max_frames)
            frames = self._noting_talk(frames) if self._info.output_codebooks else frames
            pipeline.start(self._encoder.send_all(frames))
        else:
            pipeline.start(self._send_empty_frames())
        async for frame in pipeline.results():
            index, answer, audio = next(indices), frame.answer, frame.audio
            is_cut = index + 1 == options.max_frames or bool(feeder and feeder.ends_early(answer))
            is_last = is_cut or bool(feeder and feeder.ends_with(answer))
            if self._forcer and self._forcer.hand_over(frame.forced):
                audio, answer.text = np.zeros_like(audio), ""
            yield chunk_of(
                index,
                answer,
                audio,
                lag=pipeline.lag,
                data=options.output.convert(audio),
                heard=self._heard(frame.overheard, index, is_last),
                caller_is_talking=frame.caller_is_talking,
                caller_audio=NO_AUDIO if frame.caller_audio is None else frame.caller_audio,
            )
            if is_cut:
                return

    async def _noting_talk(
        self, frames: AsyncGenerator[Samples, None]
    ) -> AsyncGenerator[Samples, None]:
        activity, indices = ActivityDetector(), itertools.count(-self._prefix)
        async with contextlib.aclosing(frames):
            async for samples in frames:
                if (index := next(indices)) >= 0:
                    self._frames[index].caller_audio = samples
                if activity.push(samples):  # never in the silent prefix, where the index is below 0
                    self._frames[index].caller_is_talking = True
                    if controls := self._options.controls:
                        controls.frames_talked += 1
                yield samples

    async def _send_empty_frames(self) -> None:
        """A one-way call's frames only set the model's pace."""
        while True:
            self._send_to_lm(InputFrame())
            await self._pipeline.admit()

    def _on_codes(self, encoded: CodeFrame) -> None:
        if self._listener:
            codebooks = self._listener.info.input_codebooks
            self._listener.send(InputFrame(codes=encoded.codes[:codebooks]))
        if (index := encoded.index - self._prefix) < 0:
            self._pipeline.drop()
            return
        if index == self._feeder.end_of_input:
            self._send_to_lm(InputFrame(end_of_input=True))
        is_talking = index in self._frames and self._frames[index].caller_is_talking
        self._send_to_lm(InputFrame(codes=encoded.codes[: self._info.input_codebooks]), is_talking)

    def _on_last_codes(self) -> None:
        for stream in filter(None, (self._lm, self._listener)):
            stream.end()

    def _send_to_lm(self, frame: InputFrame, caller_is_talking: bool = False) -> None:
        if (token := self._force(caller_is_talking)) is not None:
            frame.text_token = token
        self._lm.send(frame)

    def _force(self, caller_is_talking: bool) -> int | None:
        if not self._forcer:
            return None
        forced = self._frames[next(self._forced)].forced = self._forcer.force(caller_is_talking)
        return forced.token

    def _on_answer(self, answer: GeneratedFrame) -> None:
        if not _makes_a_chunk(answer, self._info):
            self._pipeline.drop()
            return
        (frame := self._frames[next(self._answered)]).answer = answer
        if self._decoder:
            self._decoder.send(CodeFrame(codes=answer.codes[:]))
        else:
            frame.audio = NO_AUDIO
            self._deliver()

    def _on_last_answer(self) -> None:
        if self._decoder:
            self._decoder.end()
        else:
            self._on_last_audio()

    def _on_overheard(self, answer: GeneratedFrame) -> None:
        if self._listener and _makes_a_chunk(answer, self._listener.info):
            self._frames[next(self._overheard)].overheard = answer
            self._deliver()

    def _on_last_overheard(self) -> None:
        self._listener = None
        self._deliver()

    def _on_audio(self, audio: AudioFrame) -> None:
        self._frames[audio.index].audio = samples_of(audio)
        self._deliver()

    def _on_last_audio(self) -> None:
        self._has_all_audio = True
        self._deliver()

    def _deliver(self) -> None:
        """Hands over the frames that are complete, in order."""
        while (frame := self._frames.get(self._delivered)) and frame.audio is not None:
            if self._listener and frame.overheard is None:
                return
            self._pipeline.deliver(self._frames.pop(self._delivered))
            self._delivered += 1
        if self._has_all_audio and not self._listener:
            self._pipeline.end()

    def _heard(self, answer: GeneratedFrame | None, index: int, is_last: bool) -> list[Event]:
        """The caller's words, turn ends and markers that a chunk brings."""
        if not (listener := self._options.listener):
            return []
        events = listener.transcriber.push(chunk_of(index, answer)) if answer else []
        return events + listener.transcriber.finish() if is_last else events


def _makes_a_chunk(answer: GeneratedFrame, lm: LmInfo) -> bool:
    """Whether it is past the model's silence prefix and its delay."""
    return answer.index >= lm.transcription.prefix_frames and answer.HasField("text_token")
