"""One `transcribe`: its audio, and how that is shared out among calls."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TypedDict

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.calls.audio_call import AudioCallOptions
from antiphon.calls.bulk import priority_of
from antiphon.calls.context import CallContext
from antiphon.calls.needs import need_of
from antiphon.calls.parallel_parts import hear_in_parts
from antiphon.calls.recognizer import Progress, Recognizer
from antiphon.calls.split_channels import (
    Merger,
    check_one_choice,
    checked_names,
    live_channels,
    stored_channels,
)
from antiphon.calls.tenant import InputMeter
from antiphon.errors import InvalidInput
from antiphon.options import check_keywords
from antiphon.results import Heard
from antiphon.transcription.turns import TurnRule
from antiphon.transport.priority import Priority
from antiphon.wire.metadata import checked_call_id

USUAL_PARTS = 16  # at once
MOST_PARTS = 256


class TranscribeOptions(TypedDict, total=False):
    """The keyword arguments that `transcribe` and `transcribe_frames` share."""

    encoding: Encoding  # of audio that is given as bytes; "pcm16" by default
    turns: TurnRule | bool | None  # True is the default rule; unset, on if there are pause heads
    split: bool | Sequence[str]  # True, or their names, to take each channel as a speaker
    parallel: bool | int  # cuts a recording into parts, and runs this many at once; True is 16
    bulk: bool | None  # yields to live calls, and queues; unset, files and whole arrays do
    model: str | None
    id: str | None


class TranscriptionJob:
    """Checks its arguments on construction, before any service is asked for anything."""

    def __init__(self, pcm: Pcm, sample_rate: float | None, options: TranscribeOptions) -> None:
        check_keywords(options, TranscribeOptions)
        split, parallel = options.get("split", False), options.get("parallel", False)
        encoding, bulk = options.get("encoding", "pcm16"), options.get("bulk")
        if not isinstance(parallel, int) or not 0 <= parallel <= MOST_PARTS:
            raise InvalidInput(
                f"parallel must be True, or up to {MOST_PARTS} parts at once, not {parallel!r}"
            )
        self._parts = USUAL_PARTS if parallel is True else int(parallel)
        self._names = None if split is False else checked_names(split)
        self._source = AudioSource(pcm, sample_rate, encoding)
        check_one_choice(self._source.recording.channel, self._names)
        in_bulk = True if bulk is None and self._parts > 1 else bulk
        self._priority = priority_of(self._source.recording.audio, in_bulk)
        self._turns, self._model = options.get("turns"), options.get("model")
        self._call_id = checked_call_id(options.get("id"))

    async def run(self, context: CallContext) -> AsyncGenerator[Heard, None]:
        lm, options = await context.route(need_of("transcribe", self._model)), context.options
        persona = await context.persona_for(lm.info)
        shared = AudioCallOptions(options.transcribe_config(), persona, options.max_frames)
        recognizer = Recognizer(context, self._call_id, lm, shared, self._turns)
        meter, source = InputMeter(lm.info.model), self._source
        try:
            async with contextlib.aclosing(self._hear(recognizer)) as reports:
                async for chunk, events, seconds, _ in reports:
                    meter.reach(source.seconds or seconds)  # each channel has a source of its own
                    yield Heard(chunk, events, seconds)
        finally:
            meter.reach(source.seconds)

    def _hear(self, recognizer: Recognizer) -> AsyncGenerator[Progress, None]:
        if recognizer.max_frames:  # which limits a call, so it would cut every part short
            self._parts = 1
        if self._names:
            return self._hear_speakers(recognizer, self._names)
        if self._parts > 1:
            return hear_in_parts(recognizer, self._source, self._priority, self._parts)
        return recognizer.hear(self._source, self._priority)

    async def _hear_speakers(
        self, recognizer: Recognizer, names: list[str]
    ) -> AsyncGenerator[Progress, None]:
        async with recognizer.new_pipeline(self._priority) as pipeline:
            whole = self._source
            sources = await (
                stored_channels(whole) if whole.is_stored else live_channels(whole, pipeline)
            )
            merger, parts = Merger(names[: len(sources)]), self._parts // len(sources)
            for index, source in enumerate(sources):
                if parts > 1:
                    call = hear_in_parts(recognizer, source, self._priority, parts)
                elif whole.is_stored:
                    call = recognizer.hear(source, self._priority, takes_turns=True)
                else:  # a channel that queued for a slot would hold up those that have one
                    call = recognizer.hear(source, Priority.LIVE)
                pipeline.start(merger.follow(index, call, pipeline))
            async for progress in pipeline.results():
                yield progress
