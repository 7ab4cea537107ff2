"""Whether the services take the gateway's token, without which it is not ready."""

import asyncio
import logging

from antiphon import AsyncSession, Denied
from antiphon.transport.replicas import Replicas

_EVERY = 2.0  # seconds, which is also how long a replica's answer is waited for

log = logging.getLogger(__name__)


class TokenCheck:
    """A service that is down changes nothing, as the gateway can still say so to its callers."""

    def __init__(self, services: AsyncSession) -> None:
        self._services = services
        self._denials: dict[Replicas, Denied | None] = {}

    @property
    def passes(self) -> bool:
        return not any(self._denials.values())

    async def run_once(self) -> None:
        await asyncio.gather(*map(self._ask, await self._services.replicas()))

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(_EVERY)
            await self.run_once()

    async def _ask(self, replicas: Replicas) -> None:
        try:
            async with asyncio.timeout(_EVERY):
                found = await replicas.discover(afresh=True)
                await found.settle(lambda: False)
        except TimeoutError:
            return
        denial = next((one for one in found.failures if isinstance(one, Denied)), None)
        if denial and not self._denials.get(replicas):
            log.error("not ready, as its --service-token is refused by %s", denial)
        if denial or found.answered:
            self._denials[replicas] = denial
