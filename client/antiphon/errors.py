"""Every failure that Antiphon reports. Its message names the cause and any remedy."""

from enum import StrEnum
from typing import ClassVar

from grpc import StatusCode


class Reason(StrEnum):
    """Why a server refused or ended a stream, where its status alone does not say."""

    NO_SERVER = "no-server"  # nothing listens at the address, as the client found
    LOADING = "loading"
    DRAINING = "draining"
    STUCK = "stuck"
    BROKEN = "broken"  # its device fails every step
    STEP_FAILED = "step-failed"  # a step with this stream in it failed, perhaps because of it


class Error(Exception):
    """The base of every Antiphon failure. Raised as itself when a server fails internally."""

    status: ClassVar[StatusCode] = StatusCode.INTERNAL

    def __init__(self, *args: object, reason: Reason | None = None) -> None:
        super().__init__(*args)
        self.reason = reason


class InvalidInput(Error, ValueError):
    """The audio, codes, options or message order are wrong. Retrying will not help."""

    status = StatusCode.INVALID_ARGUMENT


class Mismatch(InvalidInput):
    """The codec does not hold the weights that the LM, or a file of codes, was made for."""


class Busy(Error):
    """Every slot of the server is taken."""

    status = StatusCode.RESOURCE_EXHAUSTED


class Unavailable(Error):
    """The server cannot be reached, is still loading, or went away."""

    status = StatusCode.UNAVAILABLE


class Idle(Error):
    """The server freed the slot of a stream that stopped sending or reading."""

    status = StatusCode.DEADLINE_EXCEEDED


class Denied(Error):
    """The token is missing or wrong."""

    status = StatusCode.UNAUTHENTICATED


class StartupError(Error):
    """A service could not start: its checkpoint, memory, device or port is not usable."""

    status = StatusCode.FAILED_PRECONDITION
