"""What the page's routes have in common: the JSON of their events."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from antiphon import Error, Word
from antiphon.results import Event
from antiphon_gateway.errors import without_internals
from antiphon_gateway.outcomes import outcome


def words_of(events: Iterable[Event]) -> list[dict[str, Any] | None]:
    """Words with their times, and None for the end of a turn."""
    return [asdict(event) if isinstance(event, Word) else None for event in events]


def error_event(error: Error) -> dict[str, Any]:
    return {"type": "error", "kind": type(error).__name__, "message": str(error)}


def new_warnings() -> Iterator[dict[str, Any]]:
    """Those of the request's warnings that its caller has not been sent."""
    while (ended := outcome.get()).warnings_sent < len(ended.warnings):
        text, ended.warnings_sent = ended.warnings[ended.warnings_sent], ended.warnings_sent + 1
        yield {"type": "warning", "message": without_internals(text)}
