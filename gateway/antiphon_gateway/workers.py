"""Runs the gateway as several processes on one port, since one Python process fills one core."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, cast

from prometheus_client import CollectorRegistry, Metric

from antiphon import Error, StartupError, tracing
from antiphon_gateway.call_counts import SharedCallCounts
from antiphon_gateway.http_site import Site
from antiphon_gateway.settings import GatewaySettings
from antiphon_gateway.summed_metrics import SummedMetrics
from antiphon_runtime.serving.logs import LogLevel, configure_logging
from antiphon_runtime.serving.signals import ignore_hang_ups, on_hang_up

_SCRAPE_TIMEOUT = 2  # seconds, after which a worker's last figures stand for it
_EXIT_TIMEOUT = 5  # seconds past the drain, after which a worker is killed
_RESTART_PAUSE = 0.5  # seconds

log = logging.getLogger(__name__)


class Workers:
    """The parent's side. It starts the workers, replaces any that dies, and sums their metrics."""

    def __init__(self, settings: GatewaySettings) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(metrics := SummedMetrics())
        self._metrics = metrics
        self._settings = settings
        self._workers: set[_WorkerProcess] = set()
        self._listeners: list[socket.socket] = []
        self._has_started = self._is_stopping = False

    @property
    def is_ready(self) -> bool:
        return self._has_started and not self._is_stopping

    async def run(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Serves until every worker has been stopped, and has drained."""
        self._listeners = _share(listener, self._settings.workers)

        def announce() -> None:
            if not self._has_started and sum(w.is_ready for w in self._workers) == len(tasks):
                self._has_started = True
                on_ready()

        def reload() -> None:
            for worker in self._workers:
                worker.reload()

        on_hang_up(reload)
        with tempfile.TemporaryDirectory(prefix="antiphon-") as folder:
            self._settings = replace(self._settings, shared_folder=folder)
            self._counts = SharedCallCounts(folder)
            tasks = [asyncio.create_task(self._keep_one(own, announce)) for own in self._listeners]
            try:
                await asyncio.gather(*tasks)
            finally:
                self.stop(0)
                await asyncio.wait(tasks)

    def stop(self, grace: float) -> None:
        """Takes no more connections, and gives open requests that many seconds."""
        self._is_stopping = True
        for listener in self._listeners:
            listener.close()
        for worker in self._workers:
            worker.stop(grace)

    async def update_metrics(self) -> None:
        if scrapes := [worker.scrape() for worker in self._workers if worker.is_ready]:
            await asyncio.wait(scrapes, timeout=_SCRAPE_TIMEOUT)

    async def _keep_one(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Keeps a worker on a socket, where new connections wait while it is being replaced."""
        while not self._is_stopping:
            self._workers.add(worker := _WorkerProcess(self._settings, listener, self._metrics))
            try:
                status = await worker.follow(on_ready)
            finally:
                self._workers.remove(worker)
                self._metrics.retire(worker)
                self._counts.forget_worker(worker.id)
            if self._is_stopping:
                return
            if not worker.is_ready:
                raise StartupError(f"a worker exited with status {status} as it started")
            log.error("a worker exited with status %s, so another is started", status)
            await asyncio.sleep(_RESTART_PAUSE)


class _WorkerProcess:
    """One child. It is sent seconds of grace to stop it, or None to ask for its metrics."""

    def __init__(self, settings: GatewaySettings, listener: socket.socket, metrics: SummedMetrics):
        self.is_ready = False
        self._metrics = metrics
        self._scraped: asyncio.Future[None] | None = None
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self._pipe, theirs = context.Pipe()
        level = logging.getLevelName(log.getEffectiveLevel()).lower()
        self._process = context.Process(target=_work, args=(settings, listener, theirs, level))
        with theirs:
            self._process.start()
        self.id = self._process.pid

    async def follow(self, on_ready: Callable[[], None]) -> int | None:
        """Handles what the worker says until it exits, and gives its status."""
        loop = asyncio.get_running_loop()
        with self._pipe, ThreadPoolExecutor(1) as thread:
            try:
                while True:
                    self._handle(await loop.run_in_executor(thread, self._pipe.recv), on_ready)
            except (EOFError, OSError):
                await loop.run_in_executor(thread, self._process.join, _EXIT_TIMEOUT)
            finally:
                self._process.kill()
                self._process.join()
        return self._process.exitcode

    def scrape(self) -> asyncio.Future[None]:
        """Asks for its metrics, unless it has yet to answer. The future says when they are in."""
        if self._scraped is None or self._scraped.done():
            self._scraped = asyncio.get_running_loop().create_future()
            self._send(None)
        return self._scraped

    def reload(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.is_ready and self.id:
                os.kill(self.id, signal.SIGHUP)

    def stop(self, grace: float) -> None:
        self._send(grace)
        asyncio.get_running_loop().call_later(grace + _EXIT_TIMEOUT, self._process.kill)

    def _handle(self, message: Error | list[Metric], on_ready: Callable[[], None]) -> None:
        if isinstance(message, Error):
            raise message
        self._metrics.update(self, message)
        if self._scraped and not self._scraped.done():
            self._scraped.set_result(None)
        self.is_ready = True
        on_ready()

    def _send(self, message: float | None) -> None:
        with contextlib.suppress(OSError):  # it has just died
            self._pipe.send(message)


def _share(listener: socket.socket, count: int) -> list[socket.socket]:
    """A listening socket for each worker.

    Linux deals connections out evenly among sockets that share a port. Elsewhere the workers
    accept from one socket, and a burst of callers may all go to one of them.
    """
    if sys.platform != "linux":
        return [listener] * count
    address, family = listener.getsockname(), listener.family
    listener.close()  # it has shown that nobody else has the port
    return [
        socket.create_server(address, family=family, backlog=1024, reuse_port=True)
        for _ in range(count)
    ]


def _work(settings: GatewaySettings, listener: socket.socket, pipe: Connection, level: str) -> None:
    """A worker's life. Its first metrics say that it is ready, and it exits if its parent does."""

    async def run() -> None:
        site, loop = Site(settings), asyncio.get_running_loop()

        def report() -> None:
            pipe.send(list(site.registry.collect()))

        def obey(grace: Any) -> None:
            report() if grace is None else site.stop(grace)

        def listen() -> None:
            with contextlib.suppress(EOFError, OSError, RuntimeError):
                while True:
                    loop.call_soon_threadsafe(obey, pipe.recv())
            os._exit(0)

        threading.Thread(target=listen, daemon=True).start()
        await site.run(listener, report)
        report()

    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the group, they are for the parent
        signal.signal(number, signal.SIG_IGN)
    ignore_hang_ups()
    configure_logging("gateway", cast(LogLevel, level))
    try:
        asyncio.run(run())
    except Error as error:
        pipe.send(error)
    tracing.flush()
