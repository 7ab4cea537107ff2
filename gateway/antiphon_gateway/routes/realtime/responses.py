"""A conversation's responses: the one that is active, and those that have been asked for."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field

from antiphon.audio.output import OutputFormat
from antiphon_gateway.agents.chat_model import ToolCall
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.events import Json, Outbox
from antiphon_gateway.routes.realtime.items import Items
from antiphon_gateway.routes.realtime.output import Output
from antiphon_gateway.routes.realtime.response import Response

_MAX_REQUESTS = 16  # that are waiting


@dataclass
class Request:
    """A client's `response.create`, or what stands for one when nobody has asked."""

    output: Output = field(default_factory=Output)
    event_id: object = None
    metadata: Json | None = None
    text: str = ""  # to say; if empty, the model or the agent says what it likes
    typed: str = ""  # a message from the user, which it answers
    context: list[Json] | None = None  # the items that a chat model is given, if not all
    is_kept: bool = True  # in the conversation
    is_interruptible: bool = True
    is_automatic: bool = False
    is_due: bool = False  # once the model has heard the audio before it
    is_cancelled: bool = False


class Responses(ABC):
    def __init__(self, outbox: Outbox, items: Items) -> None:
        self.format = OutputFormat()
        self.count = 0
        self.has_spoken = False
        self._outbox, self._items = outbox, items
        self._requests: deque[Request] = deque()
        self._active: Response | None = None

    @property
    def is_awaited(self) -> bool:
        """Whether the client has asked for something that has not been said yet."""
        return bool(self._requests)

    def is_speaking(self, item_id: str | None = None) -> bool:
        """Whether the active response has begun to speak; given an id, in that item."""
        item = self._active and self._active.item_id
        return bool(item) and item_id in (None, item)

    def ask(self, request: Request) -> None:
        if len(self._requests) >= _MAX_REQUESTS:
            raise already_active()
        self._requests.append(request)

    def release(self) -> None:
        """Says that the oldest request that was waiting for its audio is due."""
        next(request for request in self._requests if not request.is_due).is_due = True

    def cancel(self, response_id: str | None = None) -> None:
        """Cancels the active response, or else the next that was asked for."""
        waiting = next((request for request in self._requests if not request.is_cancelled), None)
        if not self._active and waiting and not response_id:
            waiting.is_cancelled = True
            self._open(waiting)
        if not self._active or response_id not in (None, self._active.id):
            reason = "Cancellation failed: no such response is active"  # LiveKit knows these words
            raise Refusal(reason, "response_cancel_not_active")
        self._stop("client_cancelled")

    @abstractmethod
    def _stop(self, reason: str) -> None:
        """Stops whatever makes the active response, and closes that as cancelled."""

    def _open(self, request: Request) -> Response:
        items = self._items if request.is_kept else None
        self._active = Response(self._outbox, items, request.metadata, request.output.is_spoken)
        self.count += 1
        return self._active

    def _close(self, status: str, details: Json | None = None, *calls: ToolCall) -> None:
        response, self._active = self._active, None
        if response:
            response.close(status, details, *calls)

    def _fail(self, reason: str) -> None:
        error = {"type": "invalid_request_error", "code": "unsupported_feature", "message": reason}
        self._close("failed", {"error": error})


def already_active() -> Refusal:
    return Refusal("a response is in progress already", "conversation_already_has_active_response")
