"""Delivers a signal to the running event loop, on any platform."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any


def on_signal(number: signal.Signals, handler: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(number, handler)
    except NotImplementedError:  # on Windows
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))


def run_until_terminated(job: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.run`, but SIGTERM cancels the job as Ctrl-C does, and then exits."""

    async def run() -> None:
        on_signal(signal.SIGTERM, (task := asyncio.create_task(job)).cancel)
        try:
            await task
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            raise SystemExit(128 + signal.SIGTERM) from None

    asyncio.run(run())
