"""What a program tells a call while it runs: text to say, and to be silent."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from antiphon.errors import InvalidInput
from antiphon.options import checked_injection

InjectionState: TypeAlias = Literal["waiting", "speaking", "spoken", "cancelled"]

_MAX_WAITING = 64  # injections, in one call


class Injection:
    """Text that the model has been told to say. Any thread may use it, and it can be awaited.

    Its `state` follows the chunks that have been handed over: "speaking" from the first that holds
    its text, and "spoken" with the last. If it is cut short, or its call ends, it is "cancelled".
    """

    def __init__(self, text: str, interruptible: bool = False) -> None:
        self.text = checked_injection(text)
        self.interruptible = interruptible
        self._has_begun = False
        self._outcome: Future[InjectionState] = Future()

    @property
    def state(self) -> InjectionState:
        if self._outcome.done():
            return self._outcome.result()
        return "speaking" if self._has_begun else "waiting"

    @property
    def is_over(self) -> bool:
        """Whether it has been spoken or cancelled."""
        return self._outcome.done()

    def cancel(self) -> None:
        """Drops whatever has not yet been sent to the model."""
        self._settle("cancelled")

    def wait(self, timeout: float | None = None) -> InjectionState:
        """Blocks until it is spoken or cancelled, or for `timeout` seconds, and gives its state.

        The call's chunks must be read meanwhile, so wait in another thread than the one that does.
        """
        with contextlib.suppress(TimeoutError):
            self._outcome.result(timeout)
        return self.state

    def __await__(self) -> Generator[Any, None, InjectionState]:
        return asyncio.shield(asyncio.wrap_future(self._outcome)).__await__()

    def __repr__(self) -> str:
        return f"<Injection, {self.state}>"

    def _settle(self, state: InjectionState) -> None:
        with contextlib.suppress(InvalidStateError):  # the first outcome stands
            self._outcome.set_result(state)


@dataclass(eq=False)
class QueuedText:
    """An injection in its call's queue, with how far the model has been taken through it."""

    injection: Injection
    tokens: deque[int] | None = None  # that are left to force, once the LM has paced them
    frames_held: int = 0  # while it waited for them
    frames_forced: int = 0

    def note_handed_over(self, is_last: bool) -> None:
        """Says that a chunk with one of its tokens has gone to the caller."""
        self.injection._has_begun = True
        if is_last:
            self.injection._settle("spoken")


class CallControls:
    """One call's mute and injections. Any thread may use them."""

    def __init__(self) -> None:
        self.is_muted = False
        self.says_only_injections = False
        self.frames_talked = 0  # by the caller, among those that have been read
        self.texts: tuple[QueuedText, ...] = ()  # in order; replaced, never changed in place
        self.on_injection: Callable[[], object] = bool
        self._lock = threading.RLock()  # the collector may end a call from within any code
        self._has_ended = False

    def add(self, injection: Injection) -> None:
        with self._lock:
            self.prune()
            if len(self.texts) >= _MAX_WAITING:
                raise InvalidInput(f"{_MAX_WAITING} injections are waiting already")
            self.texts += (QueuedText(injection),)
            if self._has_ended:
                self.end()
            else:
                self.on_injection()

    def prune(self) -> None:
        """Forgets the texts that are over."""
        with self._lock:
            self.texts = tuple(text for text in self.texts if not text.injection.is_over)

    def end(self) -> None:
        """Cancels what has not been spoken, and whatever is injected from now on."""
        with self._lock:
            self._has_ended, unspoken, self.texts = True, self.texts, ()
        for text in unspoken:
            text.injection.cancel()
