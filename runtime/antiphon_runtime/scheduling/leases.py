"""A stream's hold on one of an engine's slots."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from antiphon.transport.priority import Priority
from antiphon.wire.mailbox import Mailbox
from antiphon_runtime.scheduling.engine import Answer, Frame, Preparation, Replay
from antiphon_runtime.scheduling.pace import Pace, Queued

if TYPE_CHECKING:
    from antiphon_runtime.scheduling.slot_pool import SlotPool

MAX_UNANSWERED_FRAMES = 64  # per stream


@dataclass(frozen=True)
class QueuedPreparation:
    """A `Preparation` in a lease's inbox. It runs before the frames that were queued after it."""

    run: Preparation


@dataclass(slots=True, eq=False)
class Lease(Generic[Frame, Answer]):
    """A slot that is lent to a stream. Frames go in, and their answers come out in order.

    Frames of history are answered with None. Times are on the monotonic clock.
    """

    slot: int
    options: Any
    replay: Replay | None
    priority: Priority
    pace: Pace
    _pool: "SlotPool[Any, Frame, Answer]"
    rows: int  # that each of its frames takes in a step

    # The pool owns these, and guards them with its lock.
    isolated_frames: int  # left to step apart from other streams
    history_left: int  # frames
    is_bulk: bool  # by its priority, or while it rushes: its frames are never urgent, nor late
    inbox: list[Queued] = field(default_factory=list)  # with any `QueuedPreparation` among them
    position: int = 0  # frames that its state holds
    preparation: Preparation | None = None
    is_prepared: bool = False
    is_ready: bool = False
    waits_for_history: bool = False
    is_withdrawn: bool = False
    ready_since: float = 0.0
    prepared_at: float = 0.0
    preparation_urgent_at: float = 0.0
    lag: float = 0.0  # seconds that the server has put this stream behind real time
    delays: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))  # frames by ms

    call_id: str = ""  # for the log
    unanswered: int = 0  # frames
    # If this is set, it is given the answers, and iterating only waits for the end.
    on_answers: Callable[[Sequence[Answer | None]], None] | None = None
    _unread: Mailbox = field(default_factory=Mailbox)
    _is_finished: bool = False
    _has_failed: bool = False

    @property
    def waits_for_caller(self) -> bool:
        return self.unanswered == 0 or self.waits_for_history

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
    def window(self) -> int:
        """How many frames may be unanswered."""
        return MAX_UNANSWERED_FRAMES + (
            self.replay.chunk_size(True) if self.replay and self.history_left else 0
        )

    def summarise_delays(self) -> dict[str, int]:
        if not (ordered := sorted(self.delays.items())):
            return {}
        seen, total = 0, sum(self.delays.values())
        median = next(ms for ms, count in ordered if 2 * (seen := seen + count) >= total)
        return {"median_delay_ms": median, "worst_delay_ms": ordered[-1][0]}

    def put(self, frame: Frame) -> None:
        """Queues a frame. The caller keeps to the window."""
        self.unanswered += 1
        self._pool.enqueue(self, frame)

    def prepare(self, preparation: Preparation) -> None:
        """Queues work that runs between steps, after the frames so far. It has no answer.

        It is for engines that take one frame of a slot at a time.
        """
        self._pool.enqueue(self, QueuedPreparation(preparation))

    def finish(self) -> None:
        """Says that no more frames will come."""
        self._is_finished = True
        self.deliver(())

    def fail(self, failure: BaseException) -> None:
        """Makes the stream raise in place of its next answer."""
        if not self._has_failed:
            self._has_failed = True
            self._unread.put_first(failure)

    def deliver(self, answers: Sequence[Answer | None]) -> None:
        if not (self._has_failed or self.is_withdrawn):
            self.unanswered -= len(answers)
            try:
                (self.on_answers or self._unread.extend)(answers)
            except Exception as failure:  # which must not keep the step's other answers back
                self.fail(failure)
            if self._is_finished and not self.unanswered:
                self._unread.put(StopAsyncIteration())

    async def wait_for_end(self) -> None:
        await anext(self, None)

    def __aiter__(self) -> "Lease[Frame, Answer]":
        return self

    def __anext__(self) -> Awaitable[Answer | None]:
        return self._unread.get()

    def release(self) -> None:
        """Frees the slot at once. The answers of a step that is under way are dropped."""
        self._pool.release(self)
