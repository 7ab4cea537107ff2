"""Streams that outlive their server: they move to another replica, and replay their history."""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol, Self

from google.protobuf.message import Message

from antiphon.errors import Busy, Error, Mismatch, Reason, Unavailable
from antiphon.tracing import Span
from antiphon.transport.identity import is_same_model
from antiphon.transport.priority import Priority
from antiphon.transport.replicas import Connector, retry_until
from antiphon.transport.servers import Server
from antiphon.transport.services import LM
from antiphon.wire.metadata import CALL_ID, PRIORITY, SUSPECT, TEAM, Metadata
from antiphon.wire.stream import Inbox, Link

# A stream gives up after more failed steps than this. One that causes them is usually found out at
# its second, which it runs alone.
_MAX_FAILED_STEPS = 2
_STALL = 0.5  # seconds for which a frame is unanswered, after which a trace shows it

log = logging.getLogger(__name__)


class StreamOwner(Protocol):
    """The call that a stream is part of."""

    call_id: str
    priority: Priority
    team: str  # whose call it is, if it is made for another
    links: set[Link]  # which it cancels as it ends
    span: Span
    stream_spans: list[Span]  # which it ends as it ends

    def report_lag(self, server: str, seconds: float) -> None: ...

    def start(self, task: Coroutine[Any, Any, None]) -> None:
        """Runs a task until the call ends. Its failure ends the call."""


class ClientStream(Inbox):
    """A stream on one server: its inbox of responses, and its link for requests."""

    def __init__(self, server: Server, rpc: str, metadata: Metadata, request: Message) -> None:
        super().__init__()
        self.server = server
        self.link = server.open(rpc, metadata, request, self)

    async def reply(self) -> Any:
        """The response to a request that the server must answer."""
        if (response := await self.read()) is None:
            raise Error(f"{self.server} did not accept the stream, and gave no reason")
        return response


class ResumableStream(ABC):
    """A stream that goes on with another replica when its own dies, hangs or drains."""

    info: Any  # the first server's answer to GetInfo
    _rpc: str

    def __init__(self, owner: StreamOwner, replicas: Connector) -> None:
        self._owner = owner
        self._replicas = replicas
        self._link: Link | None = None  # None while nothing can be sent
        self._has_ended = False
        self._give_up_at: float | None = None
        self._span = Span()
        self._awaited_since: float | None = None  # an answer, if the stream is traced
        self._failed_steps = 0
        self._is_suspect = False  # from a failed step until the next new answer

    async def open(self, on_answer: Callable[[Any], None], on_end: Callable[[], None]) -> Self:
        """Takes a slot. `on_answer` gets each frame once, whichever server it comes from."""

        async def start(server: Server) -> ClientStream:
            self.info = server.info
            return await self._start(server, resuming=False)

        self._on_answer = on_answer
        self._span = self._owner.span.child(self._rpc, "CLIENT")
        self._owner.stream_spans.append(self._span)
        self._switch_to(await self._replicas.connect(start))
        self._owner.start(self._supervise(on_end))
        return self

    def end(self) -> None:
        """Says that nothing more will be sent."""
        self._has_ended = True
        self._write()

    @abstractmethod
    async def _start(self, server: Server, resuming: bool) -> ClientStream:
        """Opens a stream, up to its acceptance."""

    @abstractmethod
    def _rewind(self) -> None:
        """Counts as unsent all that a new server needs."""

    @abstractmethod
    def _write(self) -> None:
        """Sends what is unsent, as far as there is a server and it has room."""

    @abstractmethod
    def _note_answer(self, frame: Any) -> bool:
        """Notes an answer, and says whether it is new."""

    def _take(self, frame: Any) -> None:
        if self._note_answer(frame):
            self._give_up_at, self._is_suspect = None, False
            self._on_answer(frame)

    async def _supervise(self, on_end: Callable[[], None]) -> None:
        """Acts on all that is not a frame: notices, failures and the end."""
        while True:
            try:
                response = await self._stream.read()
            except Error as failure:
                await self._recover_from(failure)
                continue
            if response is None:
                self._span.end()
                return on_end()
            if response.notice.lag_seconds:
                self._owner.report_lag(str(self._stream.server), response.notice.lag_seconds)
            if response.notice.draining and self._replicas.resume_timeout:
                await self._try_to_move()

    async def _recover_from(self, failure: Error) -> None:
        """Raises the failure, unless it is the server's and another replica takes over."""
        self._note_any_stall()
        timeout, now, lost = self._replicas.resume_timeout, time.monotonic(), self._stream.server
        if failure.reason == Reason.STEP_FAILED and timeout:
            self._failed_steps, self._is_suspect = self._failed_steps + 1, True
            if self._failed_steps > _MAX_FAILED_STEPS:
                raise Error(f"{failure}, as others had with this call in them") from None
        elif not isinstance(failure, Unavailable):
            raise failure
        self._give_up_at = self._give_up_at or now + timeout
        self._leave()
        try:
            self._switch_to(await retry_until(self._find_another, self._give_up_at, failure))
        finally:
            self._span.stage("resume", now, error=f"{lost} was lost", **_place_of(lost))

    async def _try_to_move(self) -> None:
        """Leaves a draining server if another has room. Otherwise the next notice tries again."""
        # Both ways stop, so that the history stays as the new server is told it is.
        link, self._link, started_at = self._link, None, time.monotonic()
        self._stream.hold()
        try:
            stream = await self._find_another()
        except (Busy, Unavailable):
            self._link = link
            self._write()
            self._stream.follow(self._take)
        else:
            self._span.stage("resume", started_at, **_place_of(self._stream.server))
            self._leave()
            self._switch_to(stream)

    def _note_any_stall(self) -> None:
        since, self._awaited_since = self._awaited_since, None
        if since and time.monotonic() - since > _STALL:
            server = self._stream.server
            self._span.stage("stall", since, error=f"{server} did not answer", **_place_of(server))

    async def _find_another(self) -> ClientStream:
        async def start(server: Server) -> ClientStream:
            if server.kind is LM and not is_same_model(server.info, self.info):
                raise Mismatch(f"{server} serves another model")
            return await self._start(server, resuming=True)

        old, call_id = self._stream.server, self._owner.call_id
        try:
            stream = await self._replicas.connect(start, leaving=old)
        except Mismatch as mismatch:
            raise Unavailable(str(mismatch)) from None
        fields = {"call_id": call_id, "from": old.target, "to": stream.server.target}
        message = "a stream of call %s moved to another %s replica"
        log.info(message, call_id, old.kind.title, extra={"fields": fields})
        return stream

    @contextlib.contextmanager
    def _opening(self, server: Server, rpc: str, request: Message) -> Iterator[ClientStream]:
        """A new stream, which is cancelled unless the block succeeds."""
        metadata = [(CALL_ID, self._owner.call_id), (PRIORITY, self._owner.priority.value)]
        optional = {TEAM: self._owner.team, SUSPECT: "1" * self._is_suspect} | self._span.headers
        metadata += [(name, value) for name, value in optional.items() if value]
        stream = ClientStream(server, rpc, metadata, request)
        self._owner.links.add(stream.link)
        try:
            yield stream
        except BaseException:
            self._cancel(stream.link)
            raise

    def _switch_to(self, stream: ClientStream) -> None:
        self._stream, self._link = stream, stream.link
        self._span.describe(**_place_of(stream.server))
        self._rewind()
        self._write()
        stream.follow(self._take)

    def _leave(self) -> None:
        self._link = None
        self._cancel(self._stream.link)

    def _cancel(self, link: Link) -> None:
        link.cancel().add_done_callback(lambda _: self._owner.links.discard(link))


def _place_of(server: Server) -> dict[str, Any]:
    return {"service": server.kind.name, "server": server.target, "model": server.info.model}
