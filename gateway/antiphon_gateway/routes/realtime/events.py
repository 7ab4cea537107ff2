"""The events that the server sends, and the reading of those that a client sends."""

import os
from collections import deque
from typing import Any, TypeAlias, TypeVar

from antiphon import Error
from antiphon.tasks import Changes
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.openai import describe_error
from antiphon_gateway.sockets import Socket

Json: TypeAlias = dict[str, Any]
Value = TypeVar("Value")

_TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class Outbox:
    """Collects events and sends them in order, so that changes of state need never await."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._events: deque[Json] = deque()
        self._changes = Changes()

    def add(self, type: str, **fields: Any) -> None:
        self._events.append({"type": type, "event_id": new_id("event")} | fields)
        self._changes.notify()

    def error(self, error: Error, event_id: object = None) -> None:
        """`event_id` is that of the client's event that caused it."""
        cause = {"event_id": event_id if isinstance(event_id, str) else None}
        self.add("error", error=describe_error(error) | cause)

    async def flush(self) -> None:
        while self._events:
            await self._socket.send_json(self._events.popleft())

    async def keep_flushing(self) -> None:
        """For events that follow neither an event of the client's nor a frame of the model's."""
        while True:
            await self._changes.until(lambda: self._events)
            await self.flush()


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


def field(values: Json, name: str, kind: type[Value], default: Value) -> Value:
    """A field of a client's event, which must be of this kind. Null counts as absent."""
    if (value := values.get(name)) is None:
        return default
    if not isinstance(value, kind):
        raise Refusal(f"`{name}` must be {_TYPE_NAMES[kind]}", "invalid_type", name)
    return value


def number_field(values: Json, name: str, default: float, most: float) -> float:
    if (value := values.get(name)) is None:
        return default
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise Refusal(f"`{name}` must be a number from 0 to {most:g}", param=name)
    return float(value)


def unsupported(message: str, param: str) -> Refusal:
    """For what the protocol allows, but these models cannot do."""
    return Refusal(message, "unsupported_feature", param)
