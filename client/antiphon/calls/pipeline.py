"""Runs the stages of one call side by side, with a bound on the frames in flight."""

import asyncio
import logging
import math
import time
import weakref
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from antiphon.calls.bulk import take_turn
from antiphon.calls.tenant import current_tenant
from antiphon.errors import Error
from antiphon.frames import FRAME_SECONDS
from antiphon.tracing import Span, has_current_span, start_span
from antiphon.transport.priority import PACED, RUSHING, Priority
from antiphon.wire.mailbox import Mailbox
from antiphon.wire.metadata import new_call_id
from antiphon.wire.stream import Link

MAX_FRAMES_IN_FLIGHT = 32  # that have been read but not yet handed back to the caller
_LONGEST_LULL = 0.5  # seconds; behind a slow LM, a full pipeline must not let the encoder idle
_BULK_RUN = 4  # frames that a file sends before it lets the process's other calls run
_LAG_HOLDS = 2  # seconds; a server that lags says so every second
_END = object()
_first_spans = weakref.WeakValueDictionary[str, Span]()  # by call id

log = logging.getLogger(__name__)


class Pipeline(AbstractAsyncContextManager["Pipeline"]):
    """Owns a call's tasks and connections. The first failure in any task ends the call."""

    def __init__(self, call_id: str | None = None, priority: Priority = Priority.LIVE) -> None:
        self.call_id = call_id or new_call_id()
        self.priority = priority
        self.team = current_tenant.get().name
        self.span = self._start_span()
        self._started_at: float | None = time.monotonic() if self.span else None  # until a result
        self._lags: dict[str, tuple[float, float]] = {}  # by server: seconds, and when it said so
        self.links: set[Link] = set()
        self.stream_spans: list[Span] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._results = Mailbox()  # of at most the frames in flight
        self._in_flight = 0
        self._filled_at = 0.0
        self.is_rushing = False  # whether its source is faster than real time
        self._read_until = math.inf  # when the frames so far would end, if played from the first
        self._asked_at = -math.inf  # when it last went back to its source
        self._has_room = asyncio.Event()

    async def __aexit__(self, _: object, failure: object, __: object) -> None:
        # What the caller's own code raises, as a gateway's does at a hang-up, is not our failure.
        self._end_span(type(failure).__name__ if isinstance(failure, Error) else None)
        await close_pipelines([self])

    def _start_span(self) -> Span:
        """A call may have several pipelines, as an agent's has. All of them are in one trace."""
        first = None if has_current_span() else _first_spans.get(self.call_id)
        details = {"call_id": self.call_id, "priority": self.priority.value}
        if first:
            return first.child("call", "INTERNAL", **details)
        if span := start_span("call", "INTERNAL", None, **details):
            _first_spans[self.call_id] = span
        return span

    def _end_span(self, error: str | None) -> None:
        for span in self.stream_spans:
            span.end()
        self.span.end(error)

    def stop(self) -> list[asyncio.Future[None]]:
        """Ends the call. A caller that reads on fails. Each future is done once a slot is free."""
        self._results.put(Error("the call was cut short, as its session was closed"))
        for task in self._tasks:
            task.cancel()
        return [link.cancel() for link in self.links]

    def start(self, task: Coroutine[Any, Any, None]) -> None:
        """Runs a task until the call ends. Its failure ends the call."""

        def on_done(done: asyncio.Task[None]) -> None:
            self._tasks.discard(done)
            # The caller's own iterable may cancel it, unseen by anyone else.
            if failure := asyncio.CancelledError() if done.cancelled() else done.exception():
                self._results.put(failure)

        self._tasks.add(running := asyncio.create_task(task))
        running.add_done_callback(on_done)

    async def admit(self) -> None:
        """Counts a frame that has just set out, and waits until there is room for another.

        Each such frame must end in one `deliver` or one `drop`.
        """
        self._in_flight += 1
        self._note_pace(time.monotonic())
        if self._in_flight >= MAX_FRAMES_IN_FLIGHT:
            self._filled_at = time.monotonic()
            self._has_room.clear()
            await self._has_room.wait()
        if self.priority is not Priority.LIVE and self._in_flight % _BULK_RUN == 0:
            await take_turn()
        self._asked_at = time.monotonic()

    def _note_pace(self, now: float) -> None:
        if now - self._asked_at >= PACED and self._in_flight < MAX_FRAMES_IN_FLIGHT // 2:
            self._read_until, self.is_rushing = min(self._read_until, now), False
        self._read_until += FRAME_SECONDS
        self.is_rushing |= self._read_until > now + RUSHING

    def deliver(self, result: object) -> None:
        self._results.put(result)

    def drop(self) -> None:
        """Counts a frame as no longer in flight."""
        self._in_flight -= 1
        # Making room for many at once lets the codec take a file many frames at a time.
        is_half_empty = self._in_flight <= MAX_FRAMES_IN_FLIGHT // 2
        if is_half_empty or time.monotonic() - self._filled_at > _LONGEST_LULL:
            self._has_room.set()

    def end(self) -> None:
        """Says that every result has been delivered."""
        self._results.put(_END)

    async def results(self) -> AsyncGenerator[Any, None]:
        """What the last stage delivers, or else the first failure of any."""
        while (result := await self._results.get()) is not _END:
            self.drop()
            if self._started_at:
                self.span.stage("first audio", self._started_at)
                self._started_at = None
            yield result

    @property
    def lag(self) -> float:
        """Seconds by which the servers say that their slowness has put this call behind."""
        if not self._lags:
            return 0
        since = time.monotonic() - _LAG_HOLDS
        return sum(seconds for seconds, told in self._lags.values() if told > since)

    def report_lag(self, server: str, seconds: float) -> None:
        if not self._lags:
            log.warning(
                "%s is slower than real time in call %s",
                server,
                self.call_id,
                extra={"fields": {"call_id": self.call_id}},
            )
        self._lags[server] = (seconds, time.monotonic())


async def close_pipelines(pipelines: Iterable[Pipeline]) -> None:
    """Returns once their slots are free. They are freed even if this wait is cancelled at once."""
    if freed := [future for pipeline in pipelines for future in pipeline.stop()]:
        await asyncio.wait(freed)
