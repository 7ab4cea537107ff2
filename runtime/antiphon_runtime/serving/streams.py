"""The server's side of one stream: its limits, its notices, its status and its log."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from antiphon.errors import Busy, Denied, Error, Idle, InvalidInput
from antiphon.frames import FRAME_RATE
from antiphon.tasks import Changes, time_limit, until_first_ends
from antiphon.tracing import Span, start_span
from antiphon.transport.priority import Priority
from antiphon.v1.common_pb2 import Accepted, Notice
from antiphon.wire.metadata import CALL_ID, PRIORITY, SUSPECT, TEAM, is_call_id, new_call_id
from antiphon.wire.stream import Inbox, Sink
from antiphon_runtime.access.keys import NO_KEY_NAME, TOKEN_NAME, Key
from antiphon_runtime.scheduling.engine import Answer, Frame, Options, Replay
from antiphon_runtime.scheduling.leases import Lease
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.logs import current_call
from antiphon_runtime.serving.state import ServerState

_CONFIG_TIMEOUT = 10  # seconds
_BULK_START_TIMEOUT = 3600  # seconds to a first frame, as the call may queue at another server
_NOTICEABLE_LAG = 0.5  # seconds
_MAX_UNREAD_BYTES = 2 << 20  # of requests that are not frames
_MESSAGE_BYTES = 32  # that each of those counts for, beside its content

log = logging.getLogger(__name__)


# Without slots, this many attributes slow every frame. A repr would show the caller's token.
@dataclass(slots=True, eq=False, repr=False)
class ServerStream(Inbox):
    """One stream: the inbox of its requests, the way to its caller, and its slot.

    It is also the `Link` for a client in this same process.
    """

    state: ServerState
    _metadata: Mapping[str, Any]
    _caller: Sink
    _writable: asyncio.Event
    _response_type: Callable[..., Message]
    _key: Key | None  # None for a stream that is part of another in this process

    task: asyncio.Task[None] = field(init=False)  # that serves it
    call_id: str = field(init=False)
    priority: Priority = field(init=False)
    idle_timeout: float = field(init=False)
    lag: Callable[[], float] = field(init=False)
    usage: Callable[[], tuple[int, int]] = lambda: (0, 0)  # frames in and out so far
    check: Callable[[], None] = lambda: None  # until it runs
    span: Span = field(default_factory=Span)
    lease: Lease[Any, Any] | None = None  # released when the stream ends
    frames: int = 0  # sent so far
    next_index: int = 0  # of the frames that come
    end_index: float = math.inf  # at which they end, as if the caller had closed its side
    is_resumed: bool = False
    is_complete: bool = False
    _window: int = 0  # frames that may be unanswered
    _room: int = 0  # frames that may still come
    _leased_at: float | None = None  # until the first frame, if the stream is traced
    _room_changes: Changes = field(default_factory=Changes)
    _unread: int = 0  # bytes
    _last_progress: float = field(default_factory=time.monotonic)
    _checked_frames: int = 0
    _counted: tuple[int, int] = (0, 0)
    _denial: Denied | None = None
    _status: str = "CANCELLED"  # until it ends in another way

    def __post_init__(self) -> None:
        Inbox.__init__(self)  # a dataclass with slots has no `super()`
        self.call_id, priority = call_id_in(self._metadata), self._metadata.get(PRIORITY)
        self.priority = next((p for p in Priority if p == priority), Priority.LIVE)
        self.idle_timeout = self.state.settings.idle_timeout
        self.lag = lambda: self.lease.lag if self.lease else 0

    @property
    def team(self) -> str:
        """Only one who has the servers' own token, as the gateway has, may speak for another."""
        if self._key and self._key.name not in (TOKEN_NAME, NO_KEY_NAME):
            return self._key.name
        return str(self._metadata.get(TEAM, ""))[:64]

    def start(self, rpc: str, serve: Callable[["ServerStream"], Awaitable[None]]) -> None:
        self.task = asyncio.create_task(self._serve(rpc, serve))

    def cancel(self) -> asyncio.Future[None]:
        self.task.cancel()
        return self.task

    def hang_up(self) -> asyncio.Future[None]:
        """As `cancel`, for a caller that has closed its call on purpose. That is a normal end."""
        self._status = "OK"
        return self.cancel()

    def check_key(self) -> None:
        """Ends the stream if its key is no longer good."""
        try:
            if self._key:
                self.state.accounts.check(self._key)
        except Denied as denial:
            self._denial = denial
            self.task.cancel()

    def put_frame(self, frame: Any) -> None:
        if self._has_ended:
            return
        if self._room and frame.index == self.next_index:
            self._room, self.next_index = self._room - 1, self.next_index + 1
            self._pass_on(frame)
            if self.next_index == self.end_index:
                self.end()
        elif self._room:
            problem = f"frame {frame.index} came where frame {self.next_index} was due"
            self.end(InvalidInput(f"{problem}; number frames from 0, with no gaps"))
        elif self._window:
            self.end(InvalidInput(f"more than {self._window} frames were sent ahead"))
        else:
            self.end(InvalidInput("a stream must wait for `accepted` before it sends frames"))

    def put(self, message: Message) -> None:
        self._unread += message.ByteSize() + _MESSAGE_BYTES
        if self._unread > _MAX_UNREAD_BYTES:
            self.end(InvalidInput("too many messages were sent ahead"))
        Inbox.put(self, message)

    async def wait_for_room(self) -> None:
        """Returns once the window has room for another frame."""
        await self._room_changes.until(lambda: self._room)

    def check_room(self, pool: SlotPool[Any, Any, Any]) -> None:
        """Refuses early a stream that would find no slot, and would not wait for one."""
        if self.priority is not Priority.BULK:
            pool.check_room()

    async def wait_for_slot(self, pool: SlotPool[Any, Any, Any]) -> None:
        """Holds a bulk stream until it may lease a slot, which it must then do at once."""
        if self.priority is Priority.BULK:
            came_at = time.monotonic()
            try:
                await self.state.bulk_queues[pool].wait(self.is_resumed, self.team)
            finally:
                self.span.stage("queue", came_at)

    def lease_slot(
        self,
        pool: SlotPool[Options, Frame, Answer],
        options: Options,
        replay: Replay | None = None,
        repeated_frames: int = 0,
        is_followed: bool = True,
    ) -> Lease[Frame, Answer]:
        """Leases a slot until the stream ends.

        `repeated_frames` is how many frames a resumed stream generates again before it is back
        where it was. `is_followed` is False for an encoder whose call has no decoder.
        """
        suspect_after = repeated_frames if SUSPECT in self._metadata else None
        self.state.hear_neighbours()
        self.lease = pool.take(
            options, replay, suspect_after, self.priority, self.is_resumed, is_followed
        )
        self.state.tell_neighbours()
        self.lease.call_id = self.call_id
        self._leased_at = time.monotonic() if self.span else None
        return self.lease

    async def read(self) -> Any:
        if request := await Inbox.read(self):
            self._unread -= request.ByteSize() + _MESSAGE_BYTES
        return request

    async def read_config(self) -> Any:
        timeout = min(self.idle_timeout, _CONFIG_TIMEOUT)
        late = Idle(f"no configuration came in {timeout:g} s; send `config` first")
        async with time_limit(timeout, late):
            request = await self.read()
        if request is None or request.WhichOneof("kind") != "config":
            raise InvalidInput("the first message must be the configuration; send `config` first")
        self.is_resumed = request.config.HasField("resume")
        return request.config

    async def read_frames(self, on_frame: Callable[[Any], None]) -> None:
        """Passes each frame to the function, and returns once the caller has closed its side."""
        self.follow(on_frame)
        if await self.read():
            raise InvalidInput("only frames may follow the configuration, which is sent once")

    def accept(self, window: int, history_frames: int = 0) -> None:
        self.state.metrics.resumes.inc(self.is_resumed)
        self._window = self._room = window
        self._room_changes.notify()
        self.write(accepted=Accepted(window=window, history_frames=history_frames))

    def write_frame(self, frame: Message) -> None:
        self.frames, self._room = self.frames + 1, self._room + 1
        if self._room == 1:
            self._room_changes.notify()
        self._caller.put_frame(frame)
        if self._leased_at and self.lease and not self.lease.history_left:
            if self.lease.prepared_at > self._leased_at:
                stage = "replay" if self.is_resumed else "prefill"
                self.span.stage(stage, self._leased_at, self.lease.prepared_at)
            self.span.stage("first frame", self._leased_at)
            self._leased_at = None

    def write(self, **fields: Message) -> None:
        self._last_progress = time.monotonic()
        self._caller.put(self._response_type(**fields))

    async def drain(self) -> None:
        """Returns once the caller has kept up. It is for answers that no request bounds."""
        await self._writable.wait()

    async def run(
        self,
        writer: Coroutine[Any, Any, None],
        *helpers: Coroutine[Any, Any, None],
        waits_for_caller: Callable[[], bool] = bool,
    ) -> None:
        """Runs the jobs side by side until the writer ends, or anything fails."""
        failed: asyncio.Future[None] = asyncio.Future()

        def check() -> None:
            try:
                if not failed.done():
                    self._check_progress(waits_for_caller())
                    self._send_any_notice()
                    self._count_usage()
            except Exception as failure:
                failed.set_exception(failure)

        async def help_with(job: Awaitable[None]) -> None:
            await job
            await asyncio.Future()  # as only its failure ends the stream

        self.check = check
        await until_first_ends(failed, *map(help_with, helpers), writer)

    def idle_limit(self, lapse: str) -> contextlib.AbstractAsyncContextManager[None]:
        return time_limit(self.idle_timeout, self.idle_error(lapse))

    def idle_error(self, lapse: str) -> Idle:
        return Idle(
            f"the caller {lapse} for {self.idle_timeout:g} s, so its slot was freed; start a new "
            "stream, or raise --idle-timeout"
        )

    def _check_progress(self, waits_for_caller: bool) -> None:
        """Raises once the caller has held the stream up for too long. A slow model never counts."""
        self.state.check_working()
        is_blocked = not self._writable.is_set()
        may_queue = self.priority is Priority.BULK and not self.frames
        timeout = max(self.idle_timeout, _BULK_START_TIMEOUT * may_queue)
        if self.frames > self._checked_frames or not (is_blocked or waits_for_caller):
            self._last_progress, self._checked_frames = time.monotonic(), self.frames
        elif time.monotonic() - self._last_progress >= timeout:
            raise self.idle_error("read no answer" if is_blocked else "sent no frame")

    def _count_usage(self) -> None:
        if self._key:
            (old_in, old_out), (new_in, new_out) = self._counted, self.usage()
            self._counted = max(old_in, new_in), max(old_out, new_out)
            model = self.state.model_name
            self.state.accounts.count_audio(self._key, model, new_in - old_in, new_out - old_out)

    def _send_any_notice(self) -> None:
        lag = self.lag() if self.lag() > _NOTICEABLE_LAG else 0
        draining = self.state.draining.is_set()
        if (draining or lag) and self._writable.is_set():  # not by `write`, which is progress
            self._caller.put(self._response_type(notice=Notice(draining=draining, lag_seconds=lag)))

    async def _serve(self, rpc: str, serve: Callable[["ServerStream"], Awaitable[None]]) -> None:
        """Runs the stream, and then frees its slot, sends its status and logs its end."""
        state, start = self.state, time.monotonic()
        state.add_stream(self)
        current_call.set(self.call_id)
        self.span = start_span(f"{state.service_name} {rpc}", "SERVER", self._metadata)
        try:
            try:
                state.check_admitting()
                with (
                    state.accounts.admit(self._key, rpc) if self._key else contextlib.nullcontext()
                ):
                    await serve(self)
            except asyncio.CancelledError:
                if self._denial:
                    raise self._denial from None
                raise
            except Error:
                raise
            except Exception as bug:
                log.exception("a stream failed")
                raise Error(f"the server failed ({type(bug).__name__}); see its log") from bug
            finally:
                self.end()
                if self.lease:
                    self.lease.release()
                    state.tell_neighbours()
            self._status, self.is_complete = "OK", True
            self._caller.end()
        except Error as error:
            self._status = error.status.name
            log_failure(error, self.call_id, rpc)
            state.metrics.refusals.labels("busy").inc(isinstance(error, Busy))
            self._caller.end(error)
        finally:
            state.open_streams.discard(self)
            self._report_end(rpc, time.monotonic() - start)

    def _report_end(self, rpc: str, seconds: float) -> None:
        state, status = self.state, self._status
        state.metrics.streams.labels(rpc, status).inc()
        fields = {"call_id": self.call_id, "rpc": rpc, "status": status, "frames": self.frames}
        fields |= {"model": state.model_name, "resumed": self.is_resumed}
        fields |= self.lease.summarise_delays() if self.lease else {}
        if self._key:
            self._count_usage()
            state.accounts.count_stream(self._key, status)
            heard, spoken = (frames / FRAME_RATE for frames in self._counted)
            fields |= {
                "key": self._key.name,
                "audio_in_seconds": heard,
                "audio_out_seconds": spoken,
            }
        self.span.end(None if status in ("OK", "CANCELLED") else status, None, **fields)
        log.info("stream ended", extra={"fields": fields | {"seconds": round(seconds, 3)}})


def log_failure(error: Error, call_id: str, rpc: str) -> None:
    fields = {"call_id": call_id, "rpc": rpc, "status": error.status.name}
    log.info("stream refused or cut short: %s", error, extra={"fields": fields})


def call_id_in(metadata: Mapping[str, object]) -> str:
    """The caller's id for the logs, or a new one if it gave none that is fit for them."""
    given = str(metadata.get(CALL_ID, ""))
    return given if is_call_id(given) else new_call_id()
