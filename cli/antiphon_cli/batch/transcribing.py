"""`antiphon transcribe`'s batch."""

import codecs
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from antiphon import AsyncSession, Marker, TurnRule
from antiphon.calls.transcription_job import MOST_PARTS
from antiphon.transcription.formats import Format, Text
from antiphon.transcription.transcriber import Transcriber
from antiphon.transport.identity import check_codec
from antiphon_cli.batch.outputs import Output, StandardOutput
from antiphon_cli.batch.runner import Batch, Job, Task
from antiphon_cli.io.inputs import MICROPHONE, Choices, is_live
from antiphon_cli.io.outputs import save_on_interrupt
from antiphon_cli.io.terminal import note, report_warning


@dataclass(frozen=True)
class TurnChoices(Choices):
    split: bool | list[str] = False  # which transcripts' indexes store even if it is False
    turns: TurnRule | bool | None = None


class Transcribing(Batch[Output | None]):
    doing, done = "Transcribing", "transcribed"

    def __init__(
        self,
        session: AsyncSession,
        model: str | None,
        format: type[Format],
        choices: TurnChoices,
        parallel: bool,
        skips_finished: bool,
    ) -> None:
        super().__init__(session, skips_finished)
        self.session, self.model, self.format = session, model, format
        self.choices, self.parallel = choices, parallel
        self.has_several_inputs = False

    def _probe(self, name: str) -> float | None:
        return self.choices.probe(name)

    async def _check_services(self, jobs: int | None) -> int:
        chosen = await self.session.find_model("transcribe", self.model)
        codec, lm = await self.session.info(chosen.model)
        check_codec(codec.codec, lm.codec, "the codec service", f"the LM {lm.model}")
        Transcriber.for_model(lm, self.choices.turns)
        self.fingerprint = lm.fingerprint
        return max(1, min(jobs or 1, codec.encode_slots.free, lm.slots.free))

    async def _run_tasks(self, tasks: list[Task[Output | None]], slots: int) -> None:
        if not self.has_several_inputs and tasks and is_live(tasks[0].name):
            return await self._transcribe_live(tasks[0], slots)
        has_headings = self.format is Text and self.has_several_inputs
        self._printer = StandardOutput([task.name for task in tasks] if has_headings else None)
        return await super()._run_tasks(tasks, slots)

    async def _process(self, job: Job[Output | None]) -> None:
        with self._open(job.output) if job.output else self._printer.open(job.index) as out:
            await self._transcribe(job.name, out, job.slots, job.on_progress, job.warn)

    def _note_end(self, index: int) -> None:
        self._printer.finish(index)

    @contextlib.contextmanager
    def _open(self, output: Output, partial: Path | None = None) -> Iterator[IO[str]]:
        with output.open(self.fingerprint, partial) as file:
            yield cast(IO[str], codecs.getwriter("utf-8")(file))

    async def _transcribe_live(self, task: Task[Output | None], slots: int) -> None:
        """Writes live audio's words as they come. They cannot be had again, so none is dropped."""
        if task.name == MICROPHONE:
            note("Listening. Ctrl-C ends.")
        if not task.output:
            return await self._transcribe(task.name, sys.stdout, slots, None, report_warning)
        path = task.output.path.resolve()
        partial = path.with_suffix(f".partial-{os.urandom(3).hex()}{path.suffix}")
        try:
            with contextlib.ExitStack() as stack:
                out = stack.enter_context(self._open(task.output, partial))
                keep = functools.cache(lambda: save_on_interrupt(stack))
                await self._transcribe(task.name, out, slots, None, report_warning, on_word=keep)
        finally:
            if partial.exists():
                note(f"The words so far are in {partial}")

    def _shares(self, tasks: list[Task[Output | None]], slots: int) -> list[int]:
        """How many slots each file takes. With `parallel`, that follows its share of the audio."""
        least = min(slots, 2 if self.choices.split else 1)
        if not self.parallel:
            return [least] * len(tasks)
        usual = max((task.duration or 0 for task in tasks), default=0) or 1
        lengths = [task.duration or usual for task in tasks]
        total = sum(lengths)
        return [max(least, round(slots * length / total)) for length in lengths]

    async def _transcribe(
        self,
        name: str,
        out: IO[str],
        slots: int,
        on_progress: Callable[[float], None] | None,
        warn: Callable[[str], None],
        on_word: Callable[[], None] = lambda: None,
    ) -> None:
        choices = self.choices
        with choices.open(name, warn) as source:
            transcript = self.format(out, name)
            events = self.session.transcribe(
                source.pcm,
                source.sample_rate,
                encoding=source.encoding,
                turns=choices.turns,
                on_progress=on_progress,
                split=choices.split,
                parallel=self.parallel and min(slots, MOST_PARTS),
                bulk=source.bulk,
                model=self.model,
            )
            try:
                async for event in events:
                    assert not isinstance(event, Marker)
                    transcript.add(event)
                    on_word()
                    out.flush()
            finally:
                await events.aclose()
                transcript.finish()
