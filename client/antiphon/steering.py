"""Injected text and muting, which a session's conversations turn into forced tokens."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from antiphon.errors import InvalidInput
from antiphon.options import checked_injection

Pacer: TypeAlias = Callable[[str], Awaitable[Sequence[int]]]
_MOST_WAITING = 64  # injections


class Injection:
    """Text that the model has been told to say."""

    def __init__(self, text: str) -> None:
        self.text = checked_injection(text)
        self.cancelled = False

    def cancel(self) -> None:
        """Drops whatever has not yet been sent to the model."""
        self.cancelled = True


class Steering:
    """A session's controls. Any thread may use them."""

    def __init__(self) -> None:
        self.muted = False
        self._lock = threading.Lock()
        self._helms: list[Helm] = []
        self._unclaimed: deque[Injection] = deque()  # given while no conversation was running

    def inject(self, text: str) -> Injection:
        injection = Injection(text)
        with self._lock:
            queues = [helm.waiting for helm in self._helms] or [self._unclaimed]
            if any(sum(not i.cancelled for i in list(q)) >= _MOST_WAITING for q in queues):
                raise InvalidInput(f"{_MOST_WAITING} injections are waiting already")
            for queue in queues:
                queue.append(injection)
        return injection

    def attach(self) -> "Helm":
        with self._lock:
            self._helms.append(helm := Helm(self, self._unclaimed))
            self._unclaimed = deque()
        return helm

    def detach(self, helm: "Helm") -> None:
        with self._lock:
            self._helms.remove(helm)


class Helm:
    """One conversation's place in the injected text."""

    def __init__(self, steering: Steering, waiting: deque[Injection]) -> None:
        self.steering = steering
        self.waiting = waiting
        self._tokens: deque[int] = deque()  # what is left of the first one waiting

    async def next_token(self, pace: Pacer) -> int | None:
        """The token to force in the next frame, if any."""
        while self.waiting and self.waiting[0].cancelled:
            self.waiting.popleft()
            self._tokens.clear()
        if not self.waiting:
            return None
        if not self._tokens:
            self._tokens.extend(await pace(self.waiting[0].text))
        if len(self._tokens) == 1:
            self.waiting.popleft()
        return self._tokens.popleft()
