"""How the tasks of an agent's call wait for one another."""

import asyncio
import math
from collections.abc import Callable


class Changes:
    """Whoever changes the call's state says so here, and every waiter looks again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Waits for a condition. Says whether it came true in time."""
        if condition():
            return True
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True
