"""The turns of an agent's call: the transcript, and those that wait for the agent to read them."""

import bisect
from collections import deque
from collections.abc import AsyncIterator, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from antiphon.tasks import Changes

_MOST_WAITING = 256  # turns; an agent that is further behind misses the oldest
_LONGEST_TRANSCRIPT = 10_000  # turns, which is many hours


@dataclass(frozen=True)
class Turn:
    """What one side said, or a key that the caller pressed. Times are seconds into the call."""

    speaker: Literal["caller", "agent"]
    text: str  # empty for a key; of the agent's speech, as much as was played
    start: float
    end: float
    key: str | None = None
    interrupted: bool = False  # whether the agent's speech was cut short


@dataclass
class _Reading:
    """One request for a turn, and the turn that it got."""

    turns: "Turns"
    turn: Turn | None = None


# The latest in each task. A task that the agent starts inherits it, and so answers the same turn.
_last_reading: ContextVar[_Reading | None] = ContextVar("last_reading", default=None)


class Turns(AsyncIterator[Turn]):
    """Keeps the transcript, and yields the caller's turns."""

    def __init__(self, changes: Changes) -> None:
        self.transcript: list[Turn] = []
        self.taken = 0
        self._changes = changes
        self._waiting: deque[Turn] = deque(maxlen=_MOST_WAITING)
        self._current: deque[Turn] = deque(maxlen=_MOST_WAITING)  # since the caller last spoke
        self._readers = 0
        self._has_ended = False

    @property
    def is_awaited(self) -> bool:
        """Whether the agent is waiting for the caller."""
        return self._readers > 0 and not self._waiting

    @property
    def last_read(self) -> Turn | None:
        """By the current task, or by the task that started it."""
        reading = _last_reading.get()
        return reading.turn if reading and reading.turns is self else None

    def add(self, turn: Turn) -> None:
        bisect.insort(self.transcript, turn, key=lambda other: other.start)
        del self.transcript[:-_LONGEST_TRANSCRIPT]
        if turn.speaker == "caller":
            self._waiting.append(turn)
            self._current.append(turn)
            self._changes.notify()

    def supersede(self) -> None:
        """Says that the caller has begun to speak again, and so has moved on."""
        self._current.clear()

    def is_superseded(self, turn: Turn) -> bool:
        return turn not in self._current

    def end(self) -> None:
        self._has_ended = True
        self._changes.notify()

    def __anext__(self) -> Coroutine[Any, Any, Turn]:
        # No coroutine itself, as `asyncio.wait_for` may run one in another task's context.
        _last_reading.set(reading := _Reading(self, self.last_read))
        return self._read(reading)

    async def _read(self, reading: _Reading) -> Turn:
        self._readers += 1
        self._changes.notify()
        try:
            await self._changes.until(lambda: self._waiting or self._has_ended)
        finally:
            self._readers -= 1
            self._changes.notify()
        if not self._waiting:
            raise StopAsyncIteration
        self.taken += 1
        reading.turn = self._waiting.popleft()
        return reading.turn
