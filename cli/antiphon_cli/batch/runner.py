"""Runs a command's inputs side by side, so that the services batch them."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, TypeVar

from antiphon import Error
from antiphon.client import AsyncClient
from antiphon_cli.batch.inputs import Input
from antiphon_cli.batch.progress import AudioProgress
from antiphon_cli.io.terminal import note, report_error, report_warning


class Destination(Protocol):
    def is_finished(self, model: str) -> bool:
        """Whether it holds what this input, these options and this model would give."""


Where = TypeVar("Where", bound=Destination | None)  # None is standard output


@dataclass(frozen=True)
class Task(Generic[Where]):
    name: str
    output: Where
    duration: float | None  # seconds


@dataclass(frozen=True)
class Job(Generic[Where]):
    """A task whose turn has come."""

    index: int
    name: str
    output: Where
    slots: int  # that it may take
    on_progress: Callable[[float], None]  # for the seconds that are done
    warn: Callable[[str], None]


class Batch(ABC, Generic[Where]):
    """One run of a command, over all of its inputs. A bad one is reported, and the rest go on."""

    doing: ClassVar[str]  # as in "Transcribing"
    done: ClassVar[str]  # as in "transcribed"

    def __init__(self, client: AsyncClient, skips_finished: bool) -> None:
        self.failures = 0
        self.fingerprint = ""  # of the model, once the services have been asked
        self._client, self._skips_finished = client, skips_finished

    async def run(self, plan: Sequence[tuple[Input, Where]], jobs: int | None) -> None:
        # Bad files are found first, so that nobody waits for a model only to learn of a typo.
        tasks = []
        for one, output in plan:
            try:
                tasks.append(Task(one.name, output, self._probe(one.name)))
            except Error as error:
                self.fail(one.name, error)
        if tasks:
            async with self._client:
                slots = await self._check_services(jobs)
                await self._run_unfinished(tasks, slots)

    def fail(self, name: str, error: Exception) -> None:
        self.failures += 1
        report_error(error if name in str(error) else f"{name}: {error}")

    @abstractmethod
    def _probe(self, name: str) -> float | None:
        """Checks that an input can be read, and gives its length in seconds if that is known."""

    @abstractmethod
    async def _check_services(self, jobs: int | None) -> int:
        """Raises any error that every input would meet. Gives the number of slots to use."""

    @abstractmethod
    async def _process(self, job: Job[Where]) -> None: ...

    def _shares(self, tasks: list[Task[Where]], slots: int) -> list[int]:
        """How many slots each task takes."""
        return [1] * len(tasks)

    def _ends_the_run(self, error: Exception) -> bool:
        return False

    def _note_end(self, index: int) -> None:
        """Is called as each task is done or has failed, with the progress bar out of the way."""

    async def _run_unfinished(self, tasks: list[Task[Where]], slots: int) -> None:
        def is_finished(output: Destination | None) -> bool:
            return (
                self._skips_finished and output is not None and output.is_finished(self.fingerprint)
            )

        left = [task for task in tasks if not is_finished(task.output)]
        if len(left) < len(tasks):
            note(f"Skipping {len(tasks) - len(left)} of {len(tasks)}: already {self.done}.")
        await self._run_tasks(left, slots)

    async def _run_tasks(self, tasks: list[Task[Where]], slots: int) -> None:
        bar = AudioProgress(self.doing, (task.duration for task in tasks))
        free = asyncio.Semaphore(slots)

        def warn(message: str) -> None:
            bar.clear()
            report_warning(message)

        async def work(index: int, task: Task[Where], share: int) -> None:
            try:
                await self._process(Job(index, task.name, task.output, share, bar.tracker(), warn))
            except (Error, OSError) as error:
                if self._ends_the_run(error):
                    raise
                bar.clear()
                self.fail(task.name, error)
            if not task.output:
                bar.clear()
            self._note_end(index)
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
