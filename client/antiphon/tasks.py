"""How asyncio's tasks wait for one another, and are stopped."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any


class Changes:
    """Whoever changes some shared state says so here, and every waiter looks again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Waits for a condition. Says whether it came true in time."""
        if condition():
            return True
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True


async def until_first_ends(*jobs: Awaitable[object]) -> None:
    """Runs the jobs side by side until one returns or fails, and then stops the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = next(task for task in tasks if task.done())
    finally:
        await cancel_all(*tasks)
    first.result()


async def cancel_all(*tasks: asyncio.Future[Any]) -> list[Any]:
    """Returns once they have ended, with each one's result or exception."""
    for task in tasks:
        task.cancel()
    return await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def time_limit(seconds: float, failure: Exception) -> AsyncIterator[None]:
    """Raises `failure` if the block takes longer than this."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise failure from None
