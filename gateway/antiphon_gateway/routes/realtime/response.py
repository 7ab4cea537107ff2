"""The events of one response, from its creation to its end."""

from antiphon import FRAME_RATE
from antiphon_gateway.agents.chat_model import ToolCall
from antiphon_gateway.lines import to_base64
from antiphon_gateway.routes.realtime.events import Json, Outbox, new_id
from antiphon_gateway.routes.realtime.items import Items, WordEnds, message

_LONGEST_TRANSCRIPT = 100_000  # characters that are kept of a response


class Response:
    """It holds at most one message, and then any calls of tools."""

    def __init__(
        self, outbox: Outbox, items: Items | None, metadata: Json | None, is_spoken: bool
    ) -> None:
        """Without `items`, it stays out of the conversation."""
        self.id = new_id("resp")
        self.item_id: str | None = None  # of its message, from the first speech or text
        self._outbox, self._items, self._metadata = outbox, items, metadata
        self._kind = "audio" if is_spoken else "text"
        self._field = "transcript" if is_spoken else "text"
        self._text_event = "output_audio_transcript" if is_spoken else "output_text"
        self._text, self._frames = "", 0
        self._word_ends: WordEnds = []
        self._output: list[Json] = []  # the items that are done
        outbox.add("response.created", response=self._describe("in_progress", None))

    def add(self, text: str, audio: bytes = b"") -> None:
        """Takes more of the message: some text, a frame of speech, or both."""
        if not self.item_id:
            self.item_id = new_id("item")
            self._add_item(message(self.item_id, "assistant", "in_progress"))
            self._part_event("content_part.added", part={"type": self._kind, self._field: ""})
        self._frames += bool(audio)
        if text := text if self._text else text.lstrip():
            self._text = (self._text + text)[-_LONGEST_TRANSCRIPT:]
            self._part_event(f"{self._text_event}.delta", delta=text)
            if self._kind == "audio" and len(self._text) < _LONGEST_TRANSCRIPT:
                self._word_ends.append((round(1000 * self._frames / FRAME_RATE), len(self._text)))
        if audio:
            self._part_event("output_audio.delta", delta=to_base64(audio))

    def close(self, status: str, details: Json | None, *calls: ToolCall) -> None:
        if self.item_id:
            said = {self._field: self._text}
            if self._kind == "audio":
                self._part_event("output_audio.done")
            self._part_event(f"{self._text_event}.done", **said)
            self._part_event("content_part.done", part={"type": self._kind} | said)
            state = "completed" if status == "completed" else "incomplete"
            part = {"type": f"output_{self._kind}"} | said
            self._finish_item(message(self.item_id, "assistant", state, part))
        for call in calls:
            self._call_tool(call)
        self._outbox.add("response.done", response=self._describe(status, details))

    def _call_tool(self, call: ToolCall) -> None:
        item_id, arguments = new_id("item"), call.arguments or "{}"
        named = {"call_id": call.id or new_id("call"), "name": call.name}
        item = {"id": item_id, "object": "realtime.item", "type": "function_call"} | named
        self._add_item(item | {"status": "in_progress", "arguments": ""})
        event, place = "response.function_call_arguments", self._place | {"item_id": item_id}
        self._outbox.add(f"{event}.delta", **place, call_id=named["call_id"], delta=arguments)
        self._outbox.add(f"{event}.done", **place, **named, arguments=arguments)
        self._finish_item(item | {"status": "completed", "arguments": arguments})

    @property
    def _place(self) -> Json:
        return {"response_id": self.id, "output_index": len(self._output)}

    def _add_item(self, item: Json) -> None:
        self._outbox.add("response.output_item.added", **self._place, item=item)
        if self._items:
            word_ends = self._word_ends if item["id"] == self.item_id else None
            self._items.add(item, self._items.last_id, word_ends)

    def _finish_item(self, item: Json) -> None:
        if self._items:
            self._items.finish(item)
        self._outbox.add("response.output_item.done", **self._place, item=item)
        self._output.append(item)

    def _part_event(self, name: str, **fields: object) -> None:
        place = self._place | {"item_id": self.item_id, "content_index": 0}
        self._outbox.add(f"response.{name}", **place, **fields)

    def _describe(self, status: str, details: Json | None) -> Json:
        usage = {  # which clients require; a frame is the nearest thing to a token
            "total_tokens": self._frames,
            "input_tokens": 0,
            "output_tokens": self._frames,
            "input_token_details": {"text_tokens": 0, "audio_tokens": 0, "cached_tokens": 0},
            "output_token_details": {"text_tokens": 0, "audio_tokens": self._frames},
        }
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details and {"type": status} | details,
            "output": list(self._output),
            "output_modalities": [self._kind],
            "metadata": self._metadata,
            "usage": None if status == "in_progress" else usage,
        }
