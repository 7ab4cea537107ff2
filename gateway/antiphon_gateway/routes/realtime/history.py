"""A conversation's items, as the messages of a chat completion."""

from collections.abc import Iterable

from antiphon_gateway.agents.chat_model import Message
from antiphon_gateway.routes.realtime.events import Json
from antiphon_gateway.routes.realtime.items import text_of

_NO_RESULT = "There is no result yet."


def messages_of(items: Iterable[Json]) -> list[Message]:
    """A chat server wants each call's result straight after the call, which a caller may prevent.

    So a result that comes after more talk is told in a message of its own.
    """
    messages: list[Message] = []
    awaited: dict[str, Message] = {}  # the place of each result, among the last messages
    calls: list[Json] = []  # of the last message that has any
    for item in items:
        if item["type"] == "function_call":
            if not awaited or any(place["content"] != _NO_RESULT for place in awaited.values()):
                calls, awaited = [], {}
                messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            id, function = item["call_id"], {name: item[name] for name in ("name", "arguments")}
            calls.append({"id": id, "type": "function", "function": function})
            awaited[id] = {"role": "tool", "tool_call_id": id, "content": _NO_RESULT}
            messages.append(awaited[id])
        elif item["type"] == "function_call_output" and item["call_id"] in awaited:
            awaited[item["call_id"]]["content"] = item["output"]
        elif text := text_of(item) or _late_result(item):
            messages.append({"role": item.get("role", "user"), "content": text})
            awaited = {}
    return messages


def _late_result(item: Json) -> str:
    if "output" not in item:
        return ""
    return f"(The tool call {item['call_id']} has now returned: {item['output']})"
