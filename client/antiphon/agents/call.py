"""What an agent is given: its side of one call."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from antiphon.agents.observer import Observer
from antiphon.agents.playback import Playback
from antiphon.agents.turns import Turn, Turns
from antiphon.agents.utterance import Utterance
from antiphon.calls.speech_call import Text, check_text
from antiphon.errors import Error, InvalidInput
from antiphon.options import check_speech_length, checked_text
from antiphon.reasoning import ReasoningFilter
from antiphon.tasks import Changes, cancel_all
from antiphon.threads import iterate

Agent: TypeAlias = Callable[["AgentCall"], Awaitable[object]]
OnTransfer: TypeAlias = Callable[[str], Awaitable[object]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speech:
    """What came of a `say`."""

    heard: str  # as much of the text as was played, as it was written
    interrupted: bool  # whether the caller cut it short, had moved on before it, or hung up


class AgentCall:
    """One caller, as an agent sees it. Use it from the event loop that runs the agent."""

    def __init__(
        self,
        id: str,
        parameters: Mapping[str, str],
        on_transfer: OnTransfer | None,
        observer: Observer,
        changes: Changes,
        turns: Turns,
        playback: Playback,
    ) -> None:
        self.id = id  # which every server logs
        self.parameters = dict(parameters)  # that the protocol passed
        self.is_transferred = False
        self._changes, self._observer, self._on_transfer = changes, observer, on_transfer
        self._turns, self._playback = turns, playback

    @property
    def transcript(self) -> list[Turn]:
        """Both sides' turns so far, in order. The agent's hold what was really played."""
        return list(self._turns.transcript)

    def turns(self) -> AsyncIterator[Turn]:
        """Yields each of the caller's turns and key presses, until the caller hangs up."""
        return self._turns

    async def say(
        self,
        text: Text | Awaitable[str],
        *,
        interruptible: bool = True,
        reply_to: Turn | None = None,
    ) -> Speech:
        """Says a text after any earlier ones, and returns once it has been played or given up.

        Args:
            text: A string, an awaitable of one, or its parts, which are spoken as they come.
            interruptible: If False, it is said whole, whatever the caller says or has said.
            reply_to: The turn that it answers; by default, the last that this task has read. If
                the caller has spoken again since that turn, nothing is said.
        """
        if not (inspect.isawaitable(text) or isinstance(text, str)):
            check_text(text)
        turn, playback = reply_to or self._turns.last_read, self._playback
        playback.add(utterance := Utterance(interruptible))
        if interruptible and turn and self._turns.is_superseded(turn):
            playback.stop(utterance)
        writing = asyncio.create_task(self._write(text, utterance))
        try:
            await self._changes.until(lambda: utterance.is_over)
        finally:
            playback.stop(utterance)
            (failure,) = await cancel_all(writing)
            if inspect.iscoroutine(text):  # which may never have been started
                text.close()
        if isinstance(failure, Exception):
            raise failure
        if utterance.refusal and utterance.start is None:
            self.report(utterance.refusal)
        return Speech(utterance.heard, utterance.was_interrupted)

    async def transfer(self, number: str) -> None:
        """Passes the caller on to a telephone number, once all has been said. It ends the call."""
        if not self._on_transfer:
            raise InvalidInput("this line cannot transfer a call")
        await self._changes.until(lambda: not self._playback.queue)
        await self._on_transfer(checked_text("the number", number))
        self.is_transferred = True
        self._changes.notify()

    def report(self, error: Error) -> None:
        """Logs a failure that the call outlives, and tells the client if its protocol can."""
        log.warning("call %s goes on after a failure: %s", self.id, error)
        self._observer.on_error(error)

    async def _write(self, text: Text | Awaitable[str], utterance: Utterance) -> None:
        reasoning = ReasoningFilter()
        try:
            given = await text if inspect.isawaitable(text) else text
            check_text(parts := [given] if isinstance(given, str) else given)
            async with contextlib.aclosing(iterate(parts)) as arriving:
                async for part in arriving:
                    answer = reasoning.answer(checked_text("each part of the text", part))
                    check_speech_length(len(utterance.written) + len(answer))
                    utterance.written += answer
                    self._changes.notify()
            utterance.written += reasoning.answer("", is_last=True)
        except SystemExit as exit:  # which would stop the event loop, and every other call
            raise Error("the text's source tried to exit") from exit
        finally:
            utterance.is_written = True
            self._changes.notify()
