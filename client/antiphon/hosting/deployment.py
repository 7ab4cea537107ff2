"""Where a client's services are."""

import asyncio
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeAlias, TypedDict

from antiphon.errors import InvalidInput
from antiphon.hosting.local import LocalServices
from antiphon.hosting.models import addresses_of, launch
from antiphon.options import Precision, check_choice
from antiphon.security import Security, Tls
from antiphon.transport.replicas import DEFAULT_RESUME_TIMEOUT, Replicas
from antiphon.transport.routing import Router
from antiphon.transport.services import CODEC, LM, ServiceKind

Models: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Connection(TypedDict, total=False):
    """How any client reaches its services. `AsyncSession` describes each."""

    model: Models | None
    token: str | None
    tls: Tls | bool | None
    resume_timeout: float | None


class Deployment:
    """A client's services: those at given addresses, or child processes that start on first use."""

    def __init__(
        self,
        addresses: dict[ServiceKind, str | None],
        model: Models | None = None,
        precision: str | None = None,
        token: str | None = None,
        tls: Tls | bool | None = None,
        resume_timeout: float | None = None,
    ) -> None:
        if model is not None and any(addresses.values()):
            raise InvalidInput("give either a model to run or the addresses of services, not both")
        if model is None and precision is not None:
            raise InvalidInput("a precision needs a model: a running service has its own")
        check_choice("precision", precision or "auto", Precision)
        if resume_timeout is None:
            resume_timeout = DEFAULT_RESUME_TIMEOUT
        if not 0 <= resume_timeout < math.inf:
            raise InvalidInput(f"resume_timeout must be 0 seconds or more, not {resume_timeout}")
        self._kinds = tuple(addresses)
        models = [] if model is None else _listed(model)
        self._launch = partial(launch, models, precision, [kind.name for kind in addresses])
        self._local: Future[LocalServices] | None = None
        self._starters = 0  # calls of `start` that are waiting for it
        self._replicas: dict[ServiceKind, Replicas] = {}
        if model is None:
            self._connect(addresses, Security.of(token, tls), resume_timeout)

    async def codec(self) -> Replicas:
        await self.start()
        return self._replicas[CODEC]

    async def router(self) -> Router:
        await self.start()
        return self._router

    async def start(self) -> None:
        if self._replicas:
            return
        local = self._local = self._local or ThreadPoolExecutor(1).submit(self._launch)
        self._starters += 1
        try:
            addresses = await asyncio.to_thread(lambda: local.result().addresses())
        except BaseException:
            # A start that is cancelled leaves the services to any other that wants them.
            if self._starters == 1 and self._local is local and not self._replicas:
                self._stop()
            raise
        finally:
            self._starters -= 1
        if not self._replicas:  # a child has no replica to resume on, so the timeout is 0
            joined = {kind: addresses_of(kind.name, addresses) for kind in self._kinds}
            self._connect(joined, Security(), 0)

    async def close(self) -> None:
        for replicas in list(self._replicas.values()):
            await replicas.close()
        if self._local:
            await asyncio.to_thread(self._stop)

    def _connect(
        self, addresses: Mapping[ServiceKind, str | None], security: Security, resume_timeout: float
    ) -> None:
        self._replicas = {
            kind: Replicas(kind, given, security, resume_timeout)
            for kind, given in addresses.items()
        }
        if LM in self._replicas:
            self._router = Router(self._replicas[LM])

    def _stop(self) -> None:
        """Stops the children, or if they are still being launched, does so once they have been."""
        if local := self._local:
            self._local, self._replicas = None, {}
            local.add_done_callback(lambda done: done.exception() or done.result().stop())


def _listed(model: Models) -> list[str]:
    models = [model] if isinstance(model, str | os.PathLike) else model
    if not (isinstance(models, Sequence) and models):
        raise InvalidInput("model must be a folder or a hub id, or a list of them")
    return [os.fspath(one) for one in models]
