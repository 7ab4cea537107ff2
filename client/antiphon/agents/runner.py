"""Runs the user's function so that, whatever it does, it can end only its own call."""

import asyncio
import logging

from antiphon.agents.call import Agent, AgentCall
from antiphon.agents.playback import Playback
from antiphon.agents.turns import Turns
from antiphon.errors import Error, InvalidInput
from antiphon.tasks import Changes

_GRACE = 2.0  # seconds that an agent may go on for after its call has ended

log = logging.getLogger(__name__)


class AgentRunner:
    """An agent hangs if for `timeout` seconds it neither waits for a turn nor has audio to play."""

    def __init__(
        self,
        agent: Agent,
        call: AgentCall,
        timeout: float,
        changes: Changes,
        turns: Turns,
        playback: Playback,
    ) -> None:
        if not callable(agent):
            raise InvalidInput(f"an agent must be an async function, not {type(agent).__name__}")
        if not timeout > 0:
            raise InvalidInput(f"the agent's timeout must be more than 0 seconds, not {timeout!r}")
        self.has_returned = False
        self.error: Error | None = None  # which tells nothing of the cause; the log does
        self._agent, self._call, self._timeout = agent, call, timeout
        self._changes, self._turns, self._playback = changes, turns, playback
        self._tasks: list[asyncio.Task[None]] = []  # the agent's, and its watchdog's
        self._is_stopping = False

    def start(self) -> None:
        self._tasks = [asyncio.create_task(job) for job in (self._run(), self._watch())]

    async def stop(self) -> None:
        """For a call that has ended. The agent finds that out by itself, or is cancelled."""
        if not self._tasks:
            return
        (agent, watchdog), self._is_stopping = self._tasks, True
        watchdog.cancel()
        try:
            await asyncio.wait([agent], timeout=0 if self.error else _GRACE)
        finally:
            if agent.cancel() and not self.error:
                log.info("the agent was cancelled, as call %s had ended", self._call.id)
        await asyncio.wait([agent], timeout=_GRACE)

    async def _run(self) -> None:
        try:
            await self._agent(self._call)
            self.has_returned = True
        except (Exception, SystemExit, asyncio.CancelledError) as failure:
            if self._is_stopping and isinstance(failure, asyncio.CancelledError):
                raise
            log.exception("the agent failed, which ends call %s", self._call.id)
            self.error = Error("the agent failed")
        self._changes.notify()

    async def _watch(self) -> None:
        while await self._makes_progress() or self._turns.is_awaited or self._playback.is_ready:
            pass
        log.error(
            "the agent hung: it neither spoke nor listened for %g s, which ends call %s",
            self._timeout,
            self._call.id,
        )
        self.error = Error("the agent hung")
        self._changes.notify()

    async def _makes_progress(self) -> bool:
        def progress() -> object:
            return self._turns.is_awaited, self._turns.taken, self._playback.frames_played

        before = progress()
        return await self._changes.until(lambda: progress() != before, self._timeout)
