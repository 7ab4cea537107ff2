"""Runs a job for each of many items side by side, and gives the results in the items' order."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from antiphon.tasks import cancel_all
from antiphon.threads import iterate

Item = TypeVar("Item")
Result = TypeVar("Result")


async def map_in_order(
    job: Callable[[Item], Coroutine[Any, Any, Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    at_once: int,
    ahead: int,
) -> AsyncGenerator[Result, None]:
    """At most `ahead` items have been taken and not yet given back, so memory stays flat.

    A job's failure, or the iterable's, is raised in its place among the results.
    """
    running, room = asyncio.Semaphore(at_once), asyncio.Semaphore(ahead)
    started = asyncio.Queue[asyncio.Task[Any]]()

    async def start_all() -> None:
        async with contextlib.aclosing(iterate(items)) as arriving:
            async for item in arriving:
                await running.acquire()
                started.put_nowait(task := asyncio.create_task(job(item)))
                task.add_done_callback(lambda _: running.release())
                await room.acquire()

    starter = asyncio.create_task(start_all())
    starter.add_done_callback(started.put_nowait)  # so it comes after the last job
    try:
        while (task := await started.get()) is not starter:
            result = await task
            room.release()
            yield result
        starter.result()
    finally:
        await cancel_all(starter, *(started.get_nowait() for _ in range(started.qsize())))
