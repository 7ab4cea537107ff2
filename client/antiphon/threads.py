"""The two crossings between blocking code and asyncio."""

import asyncio
import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from antiphon.transport.forks import check_not_forked, is_forked

Item = TypeVar("Item")

_END: Any = object()
_SIGNAL_CHECK = 0.25  # seconds; Python misses a Ctrl-C that comes just as an endless wait begins


async def iterate(items: Iterable[Item] | AsyncIterable[Item]) -> AsyncGenerator[Item, None]:
    """Any iterable as an asynchronous one. Each item is taken only when it is asked for."""
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    elif isinstance(items, list | tuple):
        for item in items:
            yield item
    else:
        # Unlike an executor's thread, this one cannot keep the program alive by blocking for ever.
        requests: queue.SimpleQueue[Future[Item] | None] = queue.SimpleQueue()
        take = partial(_take_on_request, items, requests.get)
        threading.Thread(target=take, name="antiphon-input", daemon=True).start()
        try:
            while True:
                request: Future[Item] = Future()
                requests.put(request)
                if (item := await asyncio.wrap_future(request)) is _END:
                    return
                yield item
        finally:
            requests.put(None)


def _take_on_request(items: Iterable[Item], next_request: Callable[[], Future[Any] | None]) -> None:
    iterator = itertools.chain(items)  # which calls `iter` within the `try`, as that may fail too
    while request := next_request():
        fulfil(request, partial(next, iterator, _END))


def fulfil(result: Future[Item], function: Callable[[], Item]) -> None:
    """Runs the function for another thread, which waits for the result, unless that has left."""
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function())
        except Exception as failure:
            result.set_exception(failure)


_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a fork has no threads


def _shared_loop() -> asyncio.AbstractEventLoop:
    """The one loop for all blocking calls: `grpc.aio` wakes all a process's loops at each event."""
    if (process := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="antiphon-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def run_blocking(coroutine: Coroutine[Any, Any, Item]) -> Item:
    result = asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())
    try:
        while not result.done():
            with contextlib.suppress(TimeoutError):
                result.exception(_SIGNAL_CHECK)
        return result.result()
    finally:
        result.cancel()  # after Ctrl-C


def iterate_blocking(items: AsyncGenerator[Item, None]) -> Generator[Item, None, None]:
    """An asynchronous generator as a blocking one. Closing this closes that."""
    last_step: asyncio.Task[Any] | None = None

    async def step() -> Item:
        nonlocal last_step
        check_not_forked()
        last_step = asyncio.current_task()
        return await anext(items, _END)

    async def close() -> None:
        if last_step is not None:  # Ctrl-C can leave it running, and it must unwind first
            if not last_step.cancelling():
                last_step.cancel()
            await asyncio.wait([last_step])
        await items.aclose()

    try:
        while (item := run_blocking(step())) is not _END:
            yield item
    finally:
        run_blocking_if_able(close)


def run_blocking_if_able(clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs a clean-up, which the collector may ask for anywhere, and waits for it where it can."""
    if not (sys.is_finalizing() or is_forked()):
        done = asyncio.run_coroutine_threadsafe(clean_up(), _shared_loop())
        if threading.current_thread().name != "antiphon-loop":
            done.result()
