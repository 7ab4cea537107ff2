"""What a client asks of responses: of all of them in its session, or of one."""

from dataclasses import dataclass
from typing import Any, Self

from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.events import Json, field, unsupported

NEEDS_CHAT = "this takes a chat model, and the gateway has none"
HOW_TO_SAY = "to have a text said, send it as an assistant message, and then `response.create`"


@dataclass(frozen=True)
class Output:
    instructions: str = ""
    tools: tuple[Json, ...] = ()
    tool_choice: str | Json = "auto"
    is_spoken: bool = True  # or else it is only text
    max_tokens: int | None = None

    def updated(self, asked: Json) -> Self:
        """A copy with the fields that a session or a response has. Raises `Refusal`."""
        if field(field(asked, "audio", dict, {}), "output", dict, {}).get("speed") not in (None, 1):
            raise unsupported("a live conversation has only one speed", "audio.output.speed")
        if asked.get("prompt"):
            raise unsupported("no prompts are stored here; send `instructions`", "prompt")
        choice, limit = asked.get("tool_choice") or self.tool_choice, asked.get("max_output_tokens")
        if choice not in ("auto", "none", "required"):
            choice = {"type": "function", "name": _function(choice)["name"]}
        if limit not in (None, "inf") and not (type(limit) is int and limit > 0):
            raise Refusal("`max_output_tokens` must be a count, or inf", param="max_output_tokens")
        modalities = field(asked, "output_modalities", list, self.modalities)
        return type(self)(
            field(asked, "instructions", str, self.instructions),
            tuple(map(_function, field(asked, "tools", list, list(self.tools)))),
            choice,
            "audio" in modalities,
            None if limit == "inf" else limit or self.max_tokens,
        )

    @property
    def modalities(self) -> list[str]:
        return ["audio" if self.is_spoken else "text"]

    def check_without_chat(self) -> None:
        """Refuses what only a chat model can do."""
        if self.tools:
            raise unsupported(f"tools cannot be called: {NEEDS_CHAT}", "tools")
        if not self.is_spoken:
            raise unsupported(f"answers cannot be only text: {NEEDS_CHAT}", "output_modalities")

    def chat_options(self) -> dict[str, Any]:
        """The same, as fields of a request for a chat completion."""

        def nested(tool: Json) -> Json:
            return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}

        options: dict[str, Any] = {"max_tokens": self.max_tokens}
        if self.tools:
            choice = self.tool_choice
            options["tools"] = list(map(nested, self.tools))
            options["tool_choice"] = nested(choice) if isinstance(choice, dict) else choice
        return options


def _function(tool: object) -> Json:
    if not isinstance(tool, dict):
        raise Refusal("a tool must be an object", "invalid_type", "tools")
    if field(tool, "type", str, "function") != "function":
        raise unsupported("only functions that the client runs can be tools", "tools")
    if not (name := field(tool, "name", str, "")):
        raise Refusal("a function must have a `name`", param="tools")
    given = {
        "description": field(tool, "description", str, ""),
        "parameters": field(tool, "parameters", dict, {}),
    }
    return {"type": "function", "name": name} | {
        key: value for key, value in given.items() if value
    }
