"""A running `stream` call, which can be steered by itself."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from antiphon.results import Chunk
from antiphon.steering import CallControls, Injection
from antiphon.threads import iterate_blocking, run_blocking_if_able


class _Steerable:
    """What both kinds of call offer. Any thread may steer, and after the end it does nothing."""

    def __init__(self, id: str, controls: CallControls) -> None:
        self.id = id  # which every server logs
        self._controls = controls

    def inject(self, text: str, *, interruptible: bool = False) -> Injection:
        """Has the model say a text at a speaking pace, after any that was injected before.

        An `interruptible` text is cancelled if the caller talks over it.
        """
        self._controls.add(injection := Injection(text, interruptible))
        return injection

    @property
    def frames_talked(self) -> int:
        """How many frames of the caller's talk have been read, which is ahead of the chunks."""
        return self._controls.frames_talked

    def mute(self, on: bool = True) -> None:
        """Keeps the model silent, though listening, until released. Injected text waits."""
        self._controls.is_muted = bool(on)


class AsyncCall(_Steerable, AsyncGenerator[Chunk, None], AbstractAsyncContextManager["AsyncCall"]):
    """An asynchronous generator of one call's chunks. `Call` is the blocking form."""

    def __init__(
        self, id: str, controls: CallControls, chunks: AsyncGenerator[Chunk, None]
    ) -> None:
        super().__init__(id, controls)
        self._chunks = chunks
        self._reader: asyncio.Task[Any] | None = None  # that is waiting for a chunk
        self._interrupted: asyncio.Future[None] | None = None  # done once that reader has left
        self._closing: asyncio.Task[None] | None = None
        weakref.finalize(self, controls.end)  # for a call that is dropped before it starts

    async def asend(self, value: None) -> Chunk:
        if self._closing:
            await self.aclose()
            raise StopAsyncIteration
        if self._reader:
            raise RuntimeError("another task is already waiting for this call's next chunk")
        self._reader = reader = asyncio.current_task()
        try:
            return await self._chunks.asend(value)
        except asyncio.CancelledError:
            if self._interrupted and reader and not reader.uncancel():
                raise StopAsyncIteration from None
            raise
        finally:
            self._reader = None
            if self._interrupted:
                self._interrupted.set_result(None)

    async def athrow(self, *exception: Any) -> Chunk:
        return await self._chunks.athrow(*exception)

    def close(self) -> Awaitable[None]:
        """Ends the call, from any task; one that is reading it stops. Await it for free slots."""
        self._controls.end()
        if self._closing is None:
            self._closing = asyncio.create_task(self._close())
        return asyncio.shield(self._closing)

    async def aclose(self) -> None:
        await self.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close(self) -> None:
        if self._reader:
            self._interrupted = asyncio.get_running_loop().create_future()
            self._reader.cancel()
            await self._interrupted
        await self._chunks.aclose()


class Call(_Steerable, Generator[Chunk, None, None], AbstractContextManager["Call"]):
    """A generator of one call's chunks. Closing or dropping it ends the call."""

    def __init__(self, call: AsyncCall) -> None:
        super().__init__(call.id, call._controls)
        self._async = call
        self._chunks = iterate_blocking(call)

    def send(self, value: None) -> Chunk:
        return self._chunks.send(value)

    def throw(self, *exception: Any) -> Chunk:
        return self._chunks.throw(*exception)

    def close(self) -> None:
        """Ends the call and frees its slots, from any thread; one that is reading it stops."""
        run_blocking_if_able(self._async.aclose)

    def __exit__(self, *_: object) -> None:
        self.close()
