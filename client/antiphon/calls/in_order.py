"""Runs a job for each of many items side by side, and gives the results in the items' order."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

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
    started: deque[asyncio.Task[Result]] = deque()
    has_news = asyncio.Event()

    async def start_all() -> None:
        async with contextlib.aclosing(iterate(items)) as arriving:
            async for item in arriving:
                await running.acquire()
                started.append(task := asyncio.create_task(job(item)))
                task.add_done_callback(lambda _: running.release())
                has_news.set()
                await room.acquire()

    starter = asyncio.create_task(start_all())
    starter.add_done_callback(lambda _: has_news.set())
    try:
        while started or not starter.done():
            if started:
                await asyncio.wait([started[0]])
                room.release()
                yield started.popleft().result()
            else:
                has_news.clear()
                await has_news.wait()
        starter.result()
    finally:
        for task in (starter, *started):
            task.cancel()
        await asyncio.gather(starter, *started, return_exceptions=True)
