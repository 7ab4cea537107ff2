"""How each request ended, for the log and the metrics."""

import contextlib
import logging
from collections.abc import Callable, Iterator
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
    warnings: list[str] = field(default_factory=list)  # about an upload, for its caller
    note_idle: Callable[[bool], None] = lambda _: None  # told when a socket has no call

    def fail(self, status: int, error: str) -> None:
        """Records only the first failure. Any later one is the same, reworded for the caller."""
        if self.error is None:
            self.status, self.error = status, error

    def answer(self, status: int) -> None:
        """Records the status that was sent, unless a 500 was recorded after the response began."""
        self.status = 500 if self.status == 500 else status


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
