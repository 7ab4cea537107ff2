"""What the page's routes have in common: the JSON of their events."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from antiphon import Error, Word
from antiphon.results import Event
from antiphon_gateway.errors import without_internals


def words_of(events: Iterable[Event]) -> list[dict[str, Any] | None]:
    """Words with their times, and None for the end of a turn."""
    return [asdict(event) if isinstance(event, Word) else None for event in events]


def error_event(error: Error) -> dict[str, Any]:
    return {"type": "error", "kind": type(error).__name__, "message": str(error)}


def warning_events(warnings: list[str]) -> Iterator[dict[str, Any]]:
    return ({"type": "warning", "message": without_internals(text)} for text in warnings)
