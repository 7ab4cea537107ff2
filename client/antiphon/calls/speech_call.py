"""A call that speaks a text: text -> Speak -> Decode -> speaker."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import TypeAlias, TypedDict

import numpy as np

from antiphon.audio.output import OutputFormat
from antiphon.calls.codec_streams import DecodeStream, samples_of
from antiphon.calls.context import CallContext
from antiphon.calls.needs import need_of
from antiphon.calls.speak_stream import SpeakStream, check_speaks_text
from antiphon.calls.tenant import current_tenant
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_RATE, Samples
from antiphon.options import (
    check_keywords,
    check_speech_length,
    checked_integer,
    checked_number,
    checked_text,
)
from antiphon.results import Chunk, Word
from antiphon.threads import iterate
from antiphon.transport.priority import Priority
from antiphon.v1.common_pb2 import CodeFrame
from antiphon.v1.speech_pb2 import SpeakConfig, SpokenFrame

Text: TypeAlias = str | Iterable[str] | AsyncIterable[str]


class SpeechOptions(TypedDict, total=False):
    """The keyword arguments of `speak` that go to the model. None is the model's default."""

    steps: int | None  # of Pocket TTS's flow head; more take longer, and may sound better
    spell_numbers: bool  # False leaves English numbers, prices, times and dates as they are written
    clean: bool  # False leaves in Markdown's marks, emoji and control codes
    language: str | None  # the text's, such as "cs", if it is not the model's own
    guidance: float | None  # how strongly Kyutai TTS keeps to its voice
    padding_bonus: float | None  # slows Kyutai TTS, or if negative, speeds it up; -2 to 2 is usual
    codebooks: int | None  # how many Kyutai TTS generates; fewer are faster, and sound worse
    second_voice: str | None  # the other voice of a dialogue, where `<turn/>` changes the speaker


def check_text(text: Text) -> None:
    """Checks as much of a text as can be checked without waiting for it."""
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InvalidInput(
            f"text must be a string or an iterable of them, not {type(text).__name__}"
        )
    if isinstance(text, str):
        check_speech_length(len(text))
        if not checked_text("the text", text).strip():
            raise InvalidInput("the text is empty")


def speech_config(options: SpeechOptions) -> SpeakConfig:
    check_keywords(options, SpeechOptions)
    return SpeakConfig(
        steps=checked_integer("steps", options.get("steps"), least=1),
        keep_digits=not options.get("spell_numbers", True),
        keep_markup=not options.get("clean", True),
        language=checked_text("language", options.get("language") or ""),
        guidance=checked_number("guidance", options.get("guidance")),
        padding_bonus=checked_number("padding_bonus", options.get("padding_bonus")),
        codebooks=checked_integer("codebooks", options.get("codebooks"), least=1),
        second_voice=checked_text("second_voice", options.get("second_voice") or ""),
    )


async def speak(
    context: CallContext,
    text: Text,
    own: SpeakConfig,
    output: OutputFormat,
    priority: Priority,
    model: str | None,
    call_id: str,
) -> AsyncGenerator[Chunk, None]:
    """Yields the speech. `own` is what this call adds to its session's options."""
    check_text(text)
    options, config = context.options, context.options.speak_config()
    config.MergeFrom(own)
    codec, lm = await context.codec(), await context.route(need_of("speak", model))
    check_speaks_text(lm.info)
    if options.prompt:
        raise InvalidInput(f"{lm.info.model} takes no prompt; give the text to `speak`")
    held_voice = options.held_voice
    if (name := options.voice_name(lm.info.speech)) is not None:
        config.voice_name, held_voice = name, None
    tenant = current_tenant.get()
    # The frames at the decoder. None stands for one of the voice's, which only primes it.
    spoken: deque[SpokenFrame | None] = deque()

    def decode(frame: SpokenFrame) -> None:
        for start in range(0, len(frame.lead_in), codebooks or 1):
            spoken.append(None)
            decoder.send(CodeFrame(codes=frame.lead_in[start : start + (codebooks or 1)]))
        spoken.append(frame)
        decoder.send(
            CodeFrame(codes=frame.codes, latent=frame.latent, starts_piece=frame.starts_piece)
        )

    async with context.new_pipeline(call_id, priority) as pipeline:
        codebooks = (config.codebooks or lm.info.speech.codebooks) or None
        speaker = SpeakStream(pipeline, lm, codec, config, held_voice)
        decoder = DecodeStream(pipeline, codec, codebooks, lm.info)
        await speaker.open(decode, decoder.end)
        if isinstance(text, str):  # the model can start on it while the decoder opens
            await _send_text(text, speaker)
        await decoder.open(pipeline.deliver, pipeline.end)
        if not isinstance(text, str):  # so a first request for text shows that it has its slots
            pipeline.start(_send_text(text, speaker))
        async for audio in pipeline.results():
            if frame := spoken.popleft():
                speaker.note_read(frame.index + 1)
                tenant.count(lm.info.model, spoken=1 / FRAME_RATE)
                yield _chunk_of(frame, samples_of(audio), output, pipeline.lag)
                if frame.index + 1 == options.max_frames:
                    return


def _chunk_of(frame: SpokenFrame, audio: Samples, output: OutputFormat, lag: float) -> Chunk:
    words = [
        Word(word.text, word.start_frame / FRAME_RATE, word.end_frame / FRAME_RATE)
        for word in frame.words
    ]
    codes, pause = np.array(frame.codes, np.int64), np.zeros(0, np.float32)
    data, source = output.convert(audio), frame.text if frame.starts_piece else frame.source
    return Chunk(
        frame.index, audio, frame.text, None, codes, pause, lag, data, words=words, source=source
    )


async def _send_text(text: Text, speaker: SpeakStream) -> None:
    async with contextlib.aclosing(iterate([text] if isinstance(text, str) else text)) as parts:
        async for part in parts:
            speaker.send(part)
    speaker.end()
