"""How each request ended, for the log and the metrics."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from aiohttp import web

from antiphon import Error
from antiphon_gateway.errors import HungUp, for_caller, http_status

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """The HTTP status that a request is logged with, and any error and warnings."""

    status: int = 499  # stays 499 if the caller hangs up first
    error: str | None = None
    was_cut: bool = False  # for its key, or by a drain
    warnings: list[str] = field(default_factory=list)  # about an upload, for its caller
    warnings_sent: int = 0  # as events, by a route that streams
    note_idle: Callable[[bool], None] = lambda _: None  # told when a socket has no call
    cut: Callable[[Error], None] = lambda _: None  # ends the request with that error

    def fail(self, status: int, error: str) -> None:
        """Records only the first failure. Any later one is the same, reworded for the caller."""
        if self.error is None:
            self.status, self.error = status, error

    def cut_short(self, error: Error) -> None:
        """Ends the request from outside. A socket's caller is told why."""
        self.fail(http_status(error), str(error))
        self.was_cut = True
        self.cut(error)

    @contextlib.asynccontextmanager
    async def until_cut(self) -> AsyncIterator[None]:
        """Makes `cut_short` raise its error from the block, unless a socket takes that over."""
        errors: list[Error] = []

        def cut(error: Error) -> None:
            if not errors:
                errors.append(error)
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                self.cut = cut
                yield
        except TimeoutError:
            if not errors:
                raise
            raise errors[0] from None
        finally:
            self.cut = lambda _: None

    def answer(self, status: int) -> None:
        """Records the status that was sent, unless the response was ended after it began."""
        self.status = self.status if self.status == 500 or self.was_cut else status


outcome: ContextVar[Outcome] = ContextVar("outcome")  # of the request that is being handled


@contextlib.contextmanager
def recording_failure() -> Iterator[None]:
    """Notes a failure in the request's outcome, and raises it in words that are fit for a caller.

    A bug is logged, and raised as a plain `Error`.
    """
    try:
        try:
            yield
        except (Error, HungUp, ConnectionError, web.HTTPException):
            raise
        except Exception as bug:
            log.exception("a request failed")
            raise Error(f"the gateway failed ({type(bug).__name__})") from bug
    except Error as error:
        outcome.get().fail(http_status(error), str(error))
        raise for_caller(error) from error
    except web.HTTPException as refusal:  # as for a plain request to a WebSocket's route
        outcome.get().fail(refusal.status, refusal.reason)
        raise
