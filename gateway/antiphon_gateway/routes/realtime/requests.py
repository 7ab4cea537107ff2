"""Reads a client's items and its requests for responses, and refuses what nobody could act on."""

from antiphon.options import checked_injection
from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.config import Config
from antiphon_gateway.routes.realtime.events import Json, field, unsupported
from antiphon_gateway.routes.realtime.items import Items, parse_item, text_of
from antiphon_gateway.routes.realtime.output import HOW_TO_SAY, NEEDS_CHAT
from antiphon_gateway.routes.realtime.responses import Request

_LARGEST_METADATA = 16_000  # characters


def read_item(given: object, has_chat: bool) -> Json:
    if (item := parse_item(given))["type"] == "function_call_output" and not has_chat:
        raise unsupported(f"a tool's output cannot be read: {NEEDS_CHAT}; {HOW_TO_SAY}", "item")
    return item


def read_request(event: Json, config: Config, items: Items, has_chat: bool) -> Request:
    asked, detection = field(event, "response", dict, {}), config.turn_detection
    if len(str(metadata := field(asked, "metadata", dict, {}))) > _LARGEST_METADATA:
        raise Refusal("the metadata is too large", param="response.metadata")
    request = Request(config.output.updated(asked), event.get("event_id"), metadata or None)
    request.is_interruptible = bool(detection and detection.interrupts)
    request.is_kept = asked.get("conversation") != "none"
    if asked.get("input") is not None:
        given = field(asked, "input", list, [])
        request.context = [_referred(one, items) or read_item(one, has_chat) for one in given]
    if has_chat:
        return request

    request.output.check_without_chat()
    if request.output.instructions.strip() not in ("", config.output.instructions.strip()):
        reason = f"a response's instructions cannot be followed: {NEEDS_CHAT}; {HOW_TO_SAY}"
        raise unsupported(reason, "response.instructions")
    last = (request.context or items.take_unanswered() or [{}])[-1]
    text = text_of(last).strip()
    request.text = checked_injection(text) if text and last["role"] == "assistant" else ""
    request.typed = text if last.get("role") == "user" else ""
    return request


def _referred(given: object, items: Items) -> Json | None:
    if isinstance(given, dict) and given.get("type") == "item_reference":
        return items.find({"item_id": given.get("id")}, "reference")
    return None
