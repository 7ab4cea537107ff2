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


def ignore_hang_ups() -> None:
    """SIGHUP asks a server to read its files again, and must not kill one that is starting."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def on_hang_up(handler: Callable[[], object]) -> None:
    if hasattr(signal, "SIGHUP"):
        on_signal(signal.SIGHUP, handler)


async def keep_reloading(reload: Callable[[], None]) -> None:
    """Calls it every second, and at SIGHUP."""
    on_hang_up(reload)
    while True:
        await asyncio.sleep(1)
        reload()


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
