"""One `transcribe`: its audio, and how that is shared out among calls."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from functools import partial

from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm, is_stored
from antiphon.calls.audio_call import AudioCallOptions
from antiphon.calls.bulk import priority_of
from antiphon.calls.context import CallContext
from antiphon.calls.needs import need_of
from antiphon.calls.parallel_parts import hear_in_parts
from antiphon.calls.recognizer import Progress, Recognizer
from antiphon.calls.split_channels import Merger, checked_names, live_channels, stored_channels
from antiphon.errors import InvalidInput
from antiphon.results import Heard
from antiphon.transcription.turns import TurnRule
from antiphon.transport.priority import Priority

USUAL_PARTS = 16  # at once
MOST_PARTS = 256


class TranscriptionJob:
    """Checks its arguments on construction, before any service is asked for anything."""

    def __init__(
        self,
        pcm: Pcm,
        sample_rate: float | None,
        encoding: Encoding,
        *,
        split: bool | Sequence[str],
        parallel: bool | int,
        bulk: bool | None,
    ) -> None:
        if not isinstance(parallel, int) or not 0 <= parallel <= MOST_PARTS:
            raise InvalidInput(
                f"parallel must be True, or up to {MOST_PARTS} parts at once, not {parallel!r}"
            )
        self._parts = USUAL_PARTS if parallel is True else int(parallel)
        self._names = None if split is False else checked_names(split)
        self._source = AudioSource(pcm, sample_rate, encoding)
        if self._names and self._source.recording.channel:
            raise InvalidInput("either choose a channel or split the channels, not both")
        self._sample_rate, self._encoding = sample_rate, encoding
        self._is_stored = is_stored(pcm)
        in_bulk = True if bulk is None and self._parts > 1 else bulk
        self._priority = priority_of(self._source.recording.audio, in_bulk)

    async def run(
        self, context: CallContext, turns: TurnRule | bool | None, model: str | None, call_id: str
    ) -> AsyncGenerator[Heard, None]:
        lm, options = await context.route(need_of("transcribe", model)), context.options
        persona = await context.persona_for(lm.info)
        shared = AudioCallOptions(options.transcribe_config(), persona, options.max_frames)
        new_pipeline = partial(context.new_pipeline, call_id)
        recognizer = Recognizer(await context.codec(), lm, shared, turns, new_pipeline)
        async with contextlib.aclosing(self._hear(recognizer)) as reports:
            async for chunk, events, seconds, _ in reports:
                yield Heard(chunk, events, seconds)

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
            if self._is_stored:
                recording = self._source.recording
                sources = await stored_channels(recording, self._sample_rate, self._encoding)
            else:
                sources = await live_channels(self._source, pipeline)
            merger, parts = Merger(names[: len(sources)]), self._parts // len(sources)
            for index, source in enumerate(sources):
                if parts > 1:
                    call = hear_in_parts(recognizer, source, self._priority, parts)
                elif self._is_stored:
                    call = recognizer.hear(source, self._priority, takes_turns=True)
                else:  # a channel that queued for a slot would hold up those that have one
                    call = recognizer.hear(source, Priority.LIVE)
                pipeline.start(merger.follow(index, call, pipeline))
            async with contextlib.aclosing(pipeline.results()) as results:
                async for progress in results:
                    yield progress
