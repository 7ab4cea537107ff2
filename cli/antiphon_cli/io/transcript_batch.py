"""Transcribes a command's inputs side by side, so that the services batch them."""

import asyncio
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import IO

from antiphon import AsyncSession, Error, Marker, TurnRule
from antiphon.audio.samples import Encoding
from antiphon.calls.transcription_job import MOST_PARTS
from antiphon.transcription.formats import Format, Text
from antiphon.transcription.transcriber import Transcriber
from antiphon.transport.identity import check_codec
from antiphon_cli.io.inputs import MICROPHONE, is_live, open_input, probe
from antiphon_cli.io.outputs import save_on_interrupt
from antiphon_cli.io.progress import AudioProgress
from antiphon_cli.io.terminal import note, report_error, report_warning
from antiphon_cli.io.transcript_outputs import Output, StandardOutput


@dataclass(frozen=True)
class Choices:
    """What to take from each recording, and how to transcribe it."""

    raw: Encoding | None
    sample_rate: int | None
    track: int | None
    channel: int | None
    split: bool | list[str]
    turns: TurnRule | bool | None

    @property
    def summary(self) -> str:
        """The choices as JSON. Unset ones are left out, so adding one outdates no transcript."""
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        return json.dumps(chosen)


@dataclass(frozen=True)
class _Task:
    name: str
    output: Output | None  # None is standard output
    duration: float | None


@dataclass
class Batch:
    """One run of `antiphon transcribe`, over all of its inputs."""

    session: AsyncSession
    model: str | None
    format: type[Format]
    choices: Choices
    parallel: bool
    skips_finished: bool
    failures: int = 0
    _fingerprint: str = ""  # of the model

    async def run(self, plan: list[tuple[str, Output | None]], jobs: int) -> None:
        """Writes each input's transcript to its file, or prints it."""
        # Bad files are found first, so that nobody waits for a model only to learn of a typo.
        tasks = []
        for name, output in plan:
            try:
                tasks.append(_Task(name, output, probe(name, self.choices.raw, self.choices.track)))
            except Error as error:
                self.fail(name, error)
        if not tasks:
            return
        async with self.session:
            slots = min(jobs, await self._check_services())
            if len(plan) == 1 and is_live(tasks[0].name):
                await self._transcribe_live(tasks[0], slots)
            else:
                await self._run_files(self._unfinished(tasks), slots, has_headings=len(plan) > 1)

    def _unfinished(self, tasks: list[_Task]) -> list[_Task]:
        if not self.skips_finished:
            return tasks
        left = [t for t in tasks if not (t.output and t.output.is_finished(self._fingerprint))]
        if len(left) < len(tasks):
            note(f"Skipping {len(tasks) - len(left)} of {len(tasks)}: already transcribed.")
        return left

    def fail(self, name: str, error: Exception) -> None:
        self.failures += 1
        report_error(error if name in str(error) else f"{name}: {error}")

    async def _check_services(self) -> int:
        """Raises any error that every input would meet. Returns the number of free slots."""
        chosen = await self.session.find_model("transcribe", self.model)
        codec, lm = await self.session.info(chosen.model)
        check_codec(codec.codec, lm.codec, "the codec service", f"the LM {lm.model}")
        Transcriber.for_model(lm, self.choices.turns)
        self._fingerprint = lm.fingerprint
        return max(1, min(codec.encode_slots.free, lm.slots.free))

    async def _transcribe_live(self, task: _Task, slots: int) -> None:
        """Writes live audio's words as they come. They cannot be had again, so none is dropped."""
        if task.name == MICROPHONE:
            note("Listening. Ctrl-C ends.")
        if not task.output:
            return await self._transcribe(task.name, sys.stdout, slots, None, report_warning)
        path = task.output.path.resolve()
        partial = path.with_suffix(f".partial-{os.urandom(3).hex()}{path.suffix}")
        try:
            with contextlib.ExitStack() as stack:
                out = stack.enter_context(task.output.open(self._fingerprint, partial))
                keep = functools.cache(lambda: save_on_interrupt(stack))
                await self._transcribe(task.name, out, slots, None, report_warning, on_word=keep)
        finally:
            if partial.exists():
                note(f"The words so far are in {partial}")

    async def _run_files(self, tasks: list[_Task], slots: int, has_headings: bool) -> None:
        names = [task.name for task in tasks]
        printer = StandardOutput(names if self.format is Text and has_headings else None)
        bar = AudioProgress(task.duration for task in tasks)
        free = asyncio.Semaphore(slots)

        def warn(message: str) -> None:
            bar.clear()
            report_warning(message)

        async def work(index: int, task: _Task, share: int) -> None:
            file = task.output.open(self._fingerprint) if task.output else printer.open(index)
            try:
                with file as out:
                    await self._transcribe(task.name, out, share, bar.tracker(), warn)
            except (Error, OSError) as error:
                bar.clear()
                self.fail(task.name, error)
            bar.clear()
            printer.finish(index)
            for _ in range(share):
                free.release()

        with contextlib.closing(bar):
            try:
                async with asyncio.TaskGroup() as group:
                    for index, share in enumerate(self._shares(tasks, slots)):
                        for _ in range(share):
                            await free.acquire()
                        group.create_task(work(index, tasks[index], share))
            except ExceptionGroup as failures:  # such as a closed pipe, which `main` reports
                raise failures.exceptions[0] from None

    def _shares(self, tasks: list[_Task], slots: int) -> list[int]:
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
        with open_input(name, choices.raw, choices.sample_rate) as source:
            transcript = self.format(out, name)
            events = self.session.transcribe(
                replace(source.pcm, track=choices.track, channel=choices.channel, on_warning=warn),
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
