"""What sessions and codec clients share: starting, and closing."""

from typing import Self

from antiphon.calls.context import CallContext
from antiphon.calls.session_options import CallOptions
from antiphon.hosting.deployment import Deployment
from antiphon.transport.forks import is_forked


class AsyncClient:
    """Owns its calls, and its deployment unless that is borrowed from another client."""

    def __init__(
        self, deployment: Deployment, options: CallOptions | None = None, is_borrowed: bool = False
    ) -> None:
        self._context = CallContext(deployment, options or {})
        self._is_borrowed = is_borrowed

    async def start(self) -> None:
        """Starts the services that this client runs itself, and waits until they are warm."""
        await self._context.deployment.start()

    async def close(self) -> None:
        """Ends this client's calls, frees their slots, and stops any services that it started."""
        if is_forked():  # then all of them are the parent's
            return
        await self._context.close()
        if not self._is_borrowed:
            await self._context.deployment.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
