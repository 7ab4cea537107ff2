"""What sessions and codec clients share: knowing where their services are."""

import asyncio
import os
import weakref
from typing import Self

from antiphon.errors import InvalidInput
from antiphon.local import LocalServices
from antiphon.options import Precision, check_choice
from antiphon.pipeline import Pipeline
from antiphon.rpc import ServiceKind


class AsyncClient:
    """Uses the services at given addresses, or, given a model, starts its own when first needed."""

    def __init__(
        self,
        addresses: dict[ServiceKind, str | None],
        model: str | os.PathLike[str] | None,
        precision: str | None = None,
    ) -> None:
        if model is not None and any(addresses.values()):
            raise InvalidInput("give either a model to run or the addresses of services, not both")
        if model is None and precision is not None:
            raise InvalidInput("a precision needs a model: a running service has its own")
        check_choice("precision", precision or "auto", Precision)
        self._names = tuple(kind.name for kind in addresses)
        self._flags = {"model": model and os.fspath(model), "precision": precision}
        self._remote: dict[str, list[str]] | None = None
        if model is None:
            self._remote = {kind.name: kind.addresses(given) for kind, given in addresses.items()}
        self._pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()
        self._local: LocalServices | None = None
        self._local_addresses: dict[str, str] | None = None

    async def start(self) -> None:
        """Starts the services that this client runs itself, and waits until they are warm."""
        if self._remote is not None or self._local_addresses is not None:
            return
        if self._local is None:
            self._local = LocalServices.private(self._flags, self._names)
        try:
            self._local_addresses = await asyncio.to_thread(self._local.addresses)
        except BaseException:
            self._stop()
            raise

    async def close(self) -> None:
        """Ends this client's open calls, and stops any services that it started."""
        for pipeline in list(self._pipelines):
            await pipeline.close()
        await asyncio.to_thread(self._stop)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _new_pipeline(self) -> Pipeline:
        self._pipelines.add(pipeline := Pipeline())
        return pipeline

    async def _addresses(self, kind: ServiceKind) -> list[str]:
        if self._remote is not None:
            return self._remote[kind.name]
        await self.start()
        assert self._local_addresses is not None
        return [self._local_addresses[kind.name]]

    def _stop(self) -> None:
        local, self._local, self._local_addresses = self._local, None, None
        if local is not None:
            local.stop()
