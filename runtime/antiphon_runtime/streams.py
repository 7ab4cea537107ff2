"""The rules that every bidirectional RPC follows: configuration, acceptance, numbered frames."""

import asyncio
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeAlias

import grpc
import numpy as np
from google.protobuf.message import DecodeError, Message

from antiphon.errors import Error, Idle, InvalidInput
from antiphon.frames import Codes
from antiphon.v1.common_pb2 import Accepted, CodeFrame, Slots
from antiphon.v1.lm_pb2 import InputFrame
from antiphon_runtime.batcher import WINDOW, Answer, Frame, Seat, SlotPool

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"


class Call(ABC, Generic[Frame, Answer]):
    """One stream's translation between its messages and its engine."""

    seat: Seat[Frame, Answer]
    max_frames: int | None = None

    def lead_in(self) -> list[Frame]:
        """Frames that the engine takes before the caller's first. Their answers are dropped."""
        return []

    @abstractmethod
    def parse(self, frame: Any) -> Frame:
        """Checks a frame message and returns the engine's input, or raises `InvalidInput`."""

    @abstractmethod
    def respond(self, index: int, answer: Answer) -> Message:
        """The frame message that carries an answer."""


async def serve_stream(
    context: Context,
    response_type: Callable[..., Message],
    open_call: Callable[[Any], Call[Any, Any]],
    idle_timeout: float,
) -> None:
    """Runs one RPC to its end. `open_call` checks the configuration and takes a seat."""
    async with reporting_errors(context):
        call = open_call(await read_config(context, idle_timeout))
        try:
            await _Stream(context, response_type, call, idle_timeout).run()
        finally:
            call.seat.release()


@contextlib.asynccontextmanager
async def reporting_errors(context: Context) -> AsyncIterator[None]:
    """Ends the RPC with the status of any `Error`."""
    try:
        yield
    except Error as error:
        await context.abort(error.status, str(error))


class _Stream:
    """Reads and writes in separate tasks, so that neither direction can block the other."""

    def __init__(
        self,
        context: Context,
        response_type: Callable[..., Message],
        call: Call[Any, Any],
        idle_timeout: float,
    ) -> None:
        self._context = context
        self._response_type = response_type
        self._call = call
        self._idle_timeout = idle_timeout
        self._clock = asyncio.get_running_loop().time
        self._last_progress = self._clock()
        self._writing = False

    async def run(self) -> None:
        tasks = [asyncio.create_task(job) for job in (self._write(), self._read(), self._watch())]
        writer, _, watchdog = tasks
        try:
            done, _ = await asyncio.wait([writer, watchdog], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _read(self) -> None:
        call = self._call
        try:
            for frame in call.lead_in():
                await call.seat.put(frame)
            for index in itertools.count():
                if index == call.max_frames or not (request := await next_request(self._context)):
                    break
                await call.seat.put(call.parse(_frame_of(request, index)))
            call.seat.finish()
        except Exception as failure:
            call.seat.fail(failure)

    async def _write(self) -> None:
        await self._context.write(self._response_type(accepted=Accepted(window=WINDOW)))
        index = -len(self._call.lead_in())
        async for answer in self._call.seat:
            self._last_progress = self._clock()
            if index >= 0:
                response = self._response_type(frame=self._call.respond(index, answer))
                self._writing = True
                await self._context.write(response)
                self._writing = False
            index += 1

    async def _watch(self) -> None:
        """Raises once the caller has held the stream up for too long. A slow model never counts."""
        while True:
            await asyncio.sleep(self._last_progress + self._idle_timeout - self._clock())
            if self._clock() - self._last_progress < self._idle_timeout:
                continue
            if self._writing or self._call.seat.waits_for_caller:
                lapse = "read no answer" if self._writing else "sent no frame"
                raise idle_error(lapse, self._idle_timeout)
            self._last_progress = self._clock()


def idle_error(lapse: str, seconds: float) -> Idle:
    return Idle(
        f"the caller {lapse} for {seconds:g} s, so its slot was freed; start a new stream, or "
        "raise --idle-timeout"
    )


async def next_request(context: Context) -> Any:
    """The next message, or None once the caller has closed its side."""
    try:
        request = await context.read()
    except DecodeError:
        raise InvalidInput("a message is not valid protobuf for this RPC") from None
    return request if isinstance(request, Message) else None


async def read_config(context: Context, timeout: float) -> Any:
    try:
        request = await asyncio.wait_for(next_request(context), timeout)
    except TimeoutError:
        raise Idle(f"no configuration came in {timeout:g} s; send `config` first") from None
    if request is None or request.WhichOneof("kind") != "config":
        raise InvalidInput("the first message must be the configuration; send `config` first")
    return request.config


def _frame_of(request: Any, index: int) -> Any:
    if request.WhichOneof("kind") != "frame":
        raise InvalidInput("only frames may follow the configuration, which is sent once")
    if request.frame.index != index:
        raise InvalidInput(
            f"frame {request.frame.index} came where frame {index} was due; "
            "number frames from 0, with no gaps"
        )
    return request.frame


def parse_codes(frame: CodeFrame | InputFrame, codebooks: int, codebook_size: int) -> Codes:
    codes = list(frame.codes)
    if len(codes) != codebooks:
        raise InvalidInput(
            f"frame {frame.index} has {len(codes)} codes, but this stream takes {codebooks} "
            "codebooks"
        )
    if min(codes) < 0 or max(codes) >= codebook_size:
        wrong = next(code for code in codes if not 0 <= code < codebook_size)
        raise InvalidInput(
            f"frame {frame.index} has code {wrong}, out of the range 0 to {codebook_size - 1}"
        )
    return np.array(codes, dtype=np.int64)


def describe_slots(pool: SlotPool[Any, Any, Any]) -> Slots:
    return Slots(total=pool.total, free=pool.free)
