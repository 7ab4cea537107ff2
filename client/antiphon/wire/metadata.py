"""What travels beside the messages, as gRPC metadata."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from antiphon.errors import InvalidInput, Reason

Metadata: TypeAlias = list[tuple[str, str]]

CALL_ID = "antiphon-call-id"  # the id in the servers' logs
PRIORITY = "antiphon-priority"  # the call's `Priority`; live if it is absent or unknown
REASON = "antiphon-reason"  # a server's `Reason` for a status
TEAM = "antiphon-team"  # whose call a gateway passes on, for a fair turn among files
SUSPECT = "antiphon-suspect"  # the stream is resuming after a failed step, which it may have caused


def new_call_id() -> str:
    return os.urandom(8).hex()


def is_call_id(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[\w-]{1,64}", text, re.ASCII))


def checked_call_id(given: str | None) -> str:
    """The caller's own id for a call, or else a new one."""
    if given is not None and not is_call_id(given):
        raise InvalidInput("a call's id must be 1 to 64 letters, digits, hyphens and underscores")
    return given or new_call_id()


def reason_in(trailing: Iterable[tuple[str, object]]) -> Reason | None:
    """The server's reason for an error. None if it gave none that this client knows."""
    given = dict(trailing).get(REASON)
    return next((reason for reason in Reason if reason == given), None)
