"""The conversation's items, which are a chat model's history. A duplex model has its own."""

from collections.abc import Iterator
from typing import TypeAlias

from antiphon_gateway.errors import Refusal
from antiphon_gateway.routes.realtime.events import (
    Json,
    Outbox,
    field,
    new_id,
    unsupported,
)

# Milliseconds into an item's audio, each with how many characters have been heard by then.
WordEnds: TypeAlias = list[tuple[int, int]]

_MAX_ITEMS = 128  # older ones are forgotten, but for the first system messages
_KEPT_SYSTEM_MESSAGES = 8
_LONGEST_TEXT = 40_000  # characters in an item
_LONGEST_ID = 256
_TEXT_PARTS = {"user": "input_text", "system": "input_text", "assistant": "output_text"}
_TOOL_FIELDS = {
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
}


class Items:
    """The latest items, kept so that a client can refer to them."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._items: dict[str, Json] = {}
        self._word_ends: dict[str, WordEnds] = {}  # of the items that were spoken
        self._unanswered: list[str] = []  # the client's, since it last asked for a response

    @property
    def last_id(self) -> str | None:
        return next(reversed(self._items), None)

    def __iter__(self) -> Iterator[Json]:
        return iter(self._items.values())

    def add(self, item: Json, previous_id: str | None, word_ends: WordEnds | None = None) -> None:
        """Puts an item after another, or with None, first. `word_ends` may go on growing."""
        items, ids = list(self), list(self._items)
        items.insert(ids.index(previous_id) + 1 if previous_id else 0, item)
        if len(items) > _MAX_ITEMS:
            kept = [one for one in items if one.get("role") == "system"][:_KEPT_SYSTEM_MESSAGES]
            items.remove(next(one for one in items if one not in kept))
        self._items = {one["id"]: one for one in items}
        known = self._word_ends | ({} if word_ends is None else {item["id"]: word_ends})
        self._word_ends = {id: ends for id, ends in known.items() if id in self._items}
        self._outbox.add("conversation.item.added", item=item, previous_item_id=previous_id)

    def amend(self, item: Json) -> None:
        if item["id"] in self._items:
            self._items[item["id"]] = item

    def finish(self, item: Json) -> None:
        self.amend(item)
        self._outbox.add("conversation.item.done", item=item)

    def create(self, item: Json, previous_id: str) -> None:
        """Adds a client's item: by default last, and after "root", first."""
        if item["id"] in self._items:
            raise Refusal("an item has this id already", "item_create_duplicate_item_id", "item.id")
        # The id may be that of an item which has been forgotten, or is still being spoken.
        after = previous_id if previous_id in self._items else self.last_id
        self.add(item, None if previous_id == "root" else after)
        self.finish(item)
        self._unanswered = [*self._unanswered[-_MAX_ITEMS:], item["id"]]

    def take_unanswered(self) -> list[Json]:
        ids, self._unanswered = self._unanswered, []
        return [self._items[id] for id in ids if id in self._items]

    def retrieve(self, event: Json) -> None:
        self._outbox.add("conversation.item.retrieved", item=self.find(event, "retrieve"))

    def delete(self, event: Json) -> None:
        del self._items[item_id := self.find(event, "delete")["id"]]
        self._outbox.add("conversation.item.deleted", item_id=item_id)

    def truncate(self, id: str, milliseconds: int) -> None:
        """Shortens a spoken item's transcript to the words that its listener has heard."""
        if ends := self._word_ends.get(id):
            length = max((length for end, length in ends if end <= milliseconds), default=0)
            (part,) = (item := self._items[id])["content"]
            heard = part | {"transcript": part["transcript"][:length].rstrip()}
            self.amend(item | {"content": [heard]})
        fields = {"item_id": id, "content_index": 0, "audio_end_ms": milliseconds}
        self._outbox.add("conversation.item.truncated", **fields)

    def find(self, event: Json, action: str) -> Json:
        if not (item := self._items.get(field(event, "item_id", str, ""))):
            raise Refusal("no item has this id", f"item_{action}_invalid_item_id", "item_id")
        return item


def message(id: str, role: str, status: str, *content: Json) -> Json:
    head = {"id": id, "object": "realtime.item", "type": "message"}
    return head | {"role": role, "status": status, "content": list(content)}


def parse_item(given: object) -> Json:
    """A client's item, with only the fields that are known."""
    if not isinstance(given, dict):
        raise Refusal("an item must be an object", "invalid_type", "item")
    id, kind = field(given, "id", str, "") or new_id("item"), field(given, "type", str, "message")
    if names := _TOOL_FIELDS.get(kind):
        texts = [field(given, name, str, "") for name in names]
        item = {"id": id, "object": "realtime.item", "type": kind, "status": "completed"}
        item |= dict(zip(names, texts, strict=True))
    elif kind == "message" and (role := field(given, "role", str, "")) in _TEXT_PARTS:
        texts = [" ".join(map(_text_of_part, field(given, "content", list, [])))]
        item = message(id, role, "completed", {"type": _TEXT_PARTS[role], "text": texts[0]})
    else:
        raise Refusal("an item must be a message with a role, or a function's call or output")
    if len(id) > _LONGEST_ID or sum(map(len, texts)) > _LONGEST_TEXT:
        raise Refusal(f"an item may have {_LONGEST_TEXT:,} characters", param="item")
    return item


def text_of(item: Json) -> str:
    """A message's text, or the transcript of its audio."""
    return " ".join(map(_text_of_part, item.get("content", [])))


def _text_of_part(part: object) -> str:
    if not isinstance(part, dict):
        raise Refusal("each part of `content` must be an object", "invalid_type", "item.content")
    if part.get("audio") or part.get("image_url"):
        raise unsupported("this model takes only the audio that is appended", "item.content")
    return field(part, "text", str, "") or field(part, "transcript", str, "")
