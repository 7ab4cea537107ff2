"""A stream's hold on one of an engine's slots."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from antiphon.transport.priority import Priority
from antiphon_runtime.scheduling.engine import Answer, Frame, Preparation, Replay
from antiphon_runtime.scheduling.pace import Delays, Pace, Queued

MAX_UNANSWERED_FRAMES = 64  # per stream


@dataclass(frozen=True)
class QueuedPreparation:
    """A `Preparation` in a lease's inbox. It runs before the frames that were queued after it."""

    run: Preparation


class Lease(Generic[Frame, Answer]):
    """A slot that is lent to a stream. Frames go in, and their answers come out in order.

    Frames of history are answered with None.
    """

    def __init__(
        self,
        slot: int,
        options: Any,
        replay: Replay | None,
        isolated_frames: int,
        priority: Priority,
        pace: Pace,
        enqueue: Callable[["Lease[Frame, Answer]", Frame | QueuedPreparation], None],
        release: Callable[["Lease[Frame, Answer]"], None],
    ) -> None:
        self.slot = slot
        self.call_id = ""  # for the log
        self.options = options
        self.replay = replay
        self.priority = priority
        self.rows = 1  # that each of its frames takes in a step
        self.pace, self.delays = pace, Delays()
        # The pool owns these, and guards them with its lock.
        self.inbox: deque[Queued] = deque()  # frames, and any `QueuedPreparation` among them
        self.position = 0  # frames that its state holds
        self.isolated_frames = isolated_frames  # frames left to step apart from other streams
        self.preparation: Preparation | None = None
        self.history_left = replay.frames if replay else 0
        self.is_prepared = self.is_ready = self.waits_for_history = self.is_withdrawn = False
        self.ready_since = self.prepared_at = self.preparation_urgent_at = (
            0.0  # on the monotonic clock
        )
        self.lag = 0.0  # seconds that the server has put this stream behind real time

        # If this is set, it is given the answers, and iterating only waits for the end.
        self.on_answers: Callable[[Sequence[Answer | None]], None] | None = None
        self._enqueue, self._release = enqueue, release
        self._answers: deque[Answer | None] = deque()
        self._unanswered = 0
        self._finished = False
        self._failure: BaseException | None = None
        self._has_update = asyncio.Event()

    @property
    def waits_for_caller(self) -> bool:
        return self._unanswered == 0 or self.waits_for_history

    @property
    def is_bulk(self) -> bool:
        """Whether its frames are never urgent, nor late."""
        return self.pace.is_rushing or self.priority is not Priority.LIVE

    @property
    def urgent_at(self) -> float:
        """When its next frame or preparation stops yielding. For bulk work, never."""
        return math.inf if self.is_bulk and not self.isolated_frames else self.due

    @property
    def due(self) -> float:
        """As `urgent_at`, but bulk work has it too, to take turns by."""
        if self.isolated_frames:  # it cannot share a step, and is soon past that
            return 0
        return self.inbox[0].urgent_at if self.is_prepared else self.preparation_urgent_at

    @property
    def is_first_waiting(self) -> bool:
        return self._unanswered <= 1

    @property
    def is_isolated(self) -> bool:
        return self.isolated_frames > 0

    @property
    def window(self) -> int:
        """How many frames may be unanswered."""
        return MAX_UNANSWERED_FRAMES + (
            self.replay.chunk_size(True) if self.replay and self.history_left else 0
        )

    def put(self, frame: Frame) -> None:
        """Queues a frame. The caller keeps to the window."""
        self._unanswered += 1
        self._enqueue(self, frame)

    def prepare(self, preparation: Preparation) -> None:
        """Queues work that runs between steps, after the frames so far. It has no answer.

        It is for engines that take one frame of a slot at a time.
        """
        self._enqueue(self, QueuedPreparation(preparation))

    def finish(self) -> None:
        """Says that no more frames will come."""
        self._finished = True
        self._has_update.set()

    def fail(self, failure: BaseException) -> None:
        """Makes the stream raise in place of its next answer."""
        self._failure = self._failure or failure
        self._has_update.set()

    def deliver(self, answers: Sequence[Answer | None]) -> None:
        if self.on_answers is None:
            self._answers.extend(answers)
            self._has_update.set()
        elif self._failure is None and not self.is_withdrawn:
            self._unanswered -= len(answers)
            try:
                self.on_answers(answers)
            except Exception as failure:  # which must not keep the step's other answers back
                self.fail(failure)
            if self._finished:
                self._has_update.set()

    async def wait_for_end(self) -> None:
        await anext(self, None)

    def __aiter__(self) -> "Lease[Frame, Answer]":
        return self

    async def __anext__(self) -> Answer | None:
        while self._failure is None:
            if self._answers:
                self._unanswered -= 1
                return self._answers.popleft()
            if self._finished and self._unanswered == 0:
                raise StopAsyncIteration
            self._has_update.clear()
            await self._has_update.wait()
        raise self._failure

    def release(self) -> None:
        """Frees the slot at once.

        A step that is under way still delivers to this lease, never to the slot's next one.
        """
        self._release(self)
