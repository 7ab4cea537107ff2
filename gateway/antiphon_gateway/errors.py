"""The gateway's own failures, and the HTTP status and the public wording of every failure."""

import copy
import re

from antiphon import Busy, Denied, Error, Idle, InvalidInput, Mismatch, Unavailable
from antiphon_runtime.access.call_counts import OverLimit
from antiphon_runtime.serving.logs import current_call


class TooLarge(InvalidInput):
    pass


class NotFound(InvalidInput):
    pass


class Refusal(InvalidInput):
    """An event that is not acted on. The session goes on. Clients tell the cause by its `code`."""

    def __init__(self, message: str, code: str = "invalid_value", param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class Unauthorized(Error):
    pass


class Forbidden(Error):
    pass


class Restarting(Unavailable):
    """The gateway has drained for as long as it may."""


class ChatFailed(Error):
    """The chat server is down, is too slow, or gave no whole reply."""


class HungUp(Exception):
    """The caller has closed its socket."""


# The first match is used. If the services refuse the gateway, the caller is not at fault: 502.
_STATUSES = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    TooLarge: 413,
    Mismatch: 502,
    Denied: 502,
    ChatFailed: 502,
    InvalidInput: 400,
    Idle: 408,
    OverLimit: 429,
    Busy: 503,
    Unavailable: 503,
}
_STOCK_MESSAGES = {
    Restarting: "the gateway is restarting; connect again",
    Busy: "the server is busy; try again later",
    ChatFailed: "the chat model gave no whole reply; try again",
    Idle: "nothing came for too long, so the call was ended",
    Unavailable: "the model is unavailable; try again later",
}
_SERVER = re.compile(r"the (\w+ service|server) at \S+?(:? |$)")
# A clause that names a flag, a variable or a command of ours, or says which model to serve.
_ADVICE = re.compile(r"(^|[;.] )(serve |(?:(?![;.] ).)*(\s--[a-z]|ANTIPHON_|`antiphon )).*", re.S)


def http_status(error: Error) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def for_caller(error: Error) -> Error:
    """The same failure, without the addresses and the advice that are meant for the operator.

    Only a mistake of the caller's keeps its own words. Any other failure names the call, under
    whose id the log has the whole message.
    """
    if http_status(error) < 500 and not isinstance(error, Idle):
        message = without_internals(str(error)) or "the request is not valid"
    else:
        stock = (text for kind, text in _STOCK_MESSAGES.items() if isinstance(error, kind))
        message = f"{next(stock, 'the server failed')} (call {current_call.get()})"
    shown = copy.copy(error)  # with any fields that a protocol reports
    shown.args = (message,)
    return shown


def without_internals(message: str) -> str:
    return _ADVICE.sub("", _SERVER.sub("", message))
