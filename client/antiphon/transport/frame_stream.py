"""The resumable streams that answer frame for frame: `Encode`, `Generate` and `Decode`."""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from antiphon.transport.replicas import Connector
from antiphon.transport.resumable import ClientStream, ResumableStream, StreamOwner
from antiphon.transport.servers import Server
from antiphon.v1.common_pb2 import Resume


class FrameStream(ResumableStream):
    """A stream in which each numbered frame is answered once. It keeps a history to replay."""

    _request: Callable[..., Message]

    def __init__(self, owner: StreamOwner, replicas: Connector) -> None:
        super().__init__(owner, replicas)
        self._frames: deque[Any] = deque()  # the history, and then those that are unanswered
        self._first = 0  # the index of the oldest
        self._answered = self._sent = 0  # the indices of the next answer, and the next to send
        self._room = 0  # in the server's window
        self._max_history = 0
        self._delivered = 0  # the index after the last frame that any server has been sent
        self._is_traced = bool(owner.span)

    def send(self, frame: Any) -> None:
        """Numbers a frame and queues it. The caller bounds how many are unanswered."""
        frame.index = self._first + len(self._frames)
        self._frames.append(frame)
        if self._is_traced and not self._awaited_since:
            self._awaited_since = time.monotonic()
        self._write()

    @abstractmethod
    async def _configure(self, server: Server) -> Any:
        """The configuration for this server, which it may refuse as a `Mismatch`."""

    @property
    def _history_end(self) -> int:
        """The index of the first frame that a new server must really answer."""
        return self._answered

    async def _start(self, server: Server, resuming: bool) -> ClientStream:
        config = await self._configure(server)
        if resuming:
            history = max(0, self._history_end - self._first)
            self._delivered = max(self._delivered, self._sent)
            counted = max(0, self._delivered - self._first - history)
            resume = Resume(first_index=self._first, history_frames=history, counted_frames=counted)
            config.resume.CopyFrom(resume)
        with self._opening(server, self._rpc, self._request(config=config)) as stream:
            self._accepted = (await stream.reply()).accepted
        return stream

    def _rewind(self) -> None:
        self._sent, self._room = self._first, self._accepted.window
        self._max_history = self._accepted.history_frames if self._replicas.resume_timeout else 0

    def _write(self) -> None:
        if link := self._link:
            end = self._first + len(self._frames)
            while self._sent < end and self._room:
                self._sent, self._room = self._sent + 1, self._room - 1
                link.put_frame(self._frames[self._sent - 1 - self._first])
            if self._has_ended and self._sent == end:
                self._link = None
                link.end()

    def _note_answer(self, frame: Any) -> bool:
        self._room += 1
        if self._room == 1:
            self._write()
        if frame.index < self._answered:
            return False
        self._answered += 1
        if self._is_traced:
            self._note_any_stall()
            if self._answered < self._first + len(self._frames):
                self._awaited_since = time.monotonic()
        self._record(frame)
        while self._history_end - self._first > self._max_history:
            self._first += 1
            self._forget(self._frames.popleft())
        return True

    def _record(self, answer: Any) -> None:
        """Adds an answer to the history, if that needs it."""

    def _forget(self, frame: Any) -> None:
        """Notes that a frame has left the history."""
