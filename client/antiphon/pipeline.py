"""Runs the streams of one call side by side, with a bound on the frames in flight."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine
from typing import Any, Self, TypeVar

from antiphon.errors import Error
from antiphon.rpc import new_call_id

Item = TypeVar("Item")

WINDOW = 32  # frames that have been read but not yet handed back to the caller
_LONGEST_LULL = 0.5  # seconds; behind a slow LM, a full window must not make the encoder look idle
_LAG_HOLDS = 2  # seconds; a server that lags says so every second
_END = object()

log = logging.getLogger(__name__)


class Pipeline:
    """Owns a call's tasks and connections. The first failure in any task ends the call."""

    def __init__(self, call_id: str | None = None) -> None:
        self.call_id = call_id or new_call_id()
        self._lags: dict[str, tuple[float, float]] = {}  # by server: seconds, and when it said so
        self.resources = contextlib.AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._results: asyncio.Queue[Any] = asyncio.Queue()  # the window bounds it
        self._in_flight = 0
        self._filled_at = 0.0
        self._has_room = asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends the call and frees its slots. A caller that reads on gets an error."""
        self._results.put_nowait(Error("the call was cut short, as its session was closed"))
        for task in self._tasks:
            task.cancel()
        await self.resources.aclose()

    async def admit(self, frames: AsyncGenerator[Item, None]) -> AsyncGenerator[Item, None]:
        """Passes frames on while the window has room. Each must lead to a result or a `settle`."""
        async with contextlib.aclosing(frames):
            async for frame in frames:
                self._in_flight += 1
                yield frame
                if self._in_flight >= WINDOW:
                    self._filled_at = time.monotonic()
                    self._has_room.clear()
                    await self._has_room.wait()

    async def results(self, last_stage: AsyncIterable[Item]) -> AsyncGenerator[Item, None]:
        async def collect() -> None:
            async for result in last_stage:
                self._results.put_nowait(result)
            self._results.put_nowait(_END)

        self.start(collect())
        while (result := await self._results.get()) is not _END:
            if isinstance(result, BaseException):
                raise result
            self.settle()
            yield result

    @property
    def lag(self) -> float:
        """Seconds by which the servers say that their slowness has put this call behind."""
        since = time.monotonic() - _LAG_HOLDS
        return sum(seconds for seconds, told in self._lags.values() if told > since)

    def report_lag(self, server: str, seconds: float) -> None:
        if not self._lags:
            log.warning(
                "%s is slower than real time", server, extra={"fields": {"call_id": self.call_id}}
            )
        self._lags[server] = (seconds, time.monotonic())

    def settle(self) -> None:
        """Takes one frame out of the window."""
        self._in_flight -= 1
        # Refilling half a window at once lets the codec take a file many frames at a time.
        if self._in_flight <= WINDOW // 2 or time.monotonic() - self._filled_at > _LONGEST_LULL:
            self._has_room.set()

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        """Runs a job until the call ends. Its failure ends the call."""

        def report(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                self._results.put_nowait(asyncio.CancelledError())
            elif failure := task.exception():
                self._results.put_nowait(failure)

        self._tasks.append(asyncio.create_task(job))
        self._tasks[-1].add_done_callback(report)
