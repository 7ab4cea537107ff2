"""Tells bulk calls from live ones, and makes the bulk ones take turns on the event loop."""

import asyncio
import functools

from antiphon.audio.source import is_stored
from antiphon.errors import InvalidInput
from antiphon.transport.priority import Priority

_LONG_TEXT = 300  # characters, about 20 s of speech


def priority_of(audio: object, bulk: bool | None = None, is_dialogue: bool = False) -> Priority:
    """The priority of a call with this input, unless `bulk` says which it is.

    A dialogue's reply is often played to somebody, so it does not queue unless it is told to.
    """
    if bulk is None:
        if not is_stored(audio):
            return Priority.LIVE
        return Priority.LOW if is_dialogue else Priority.BULK
    if not isinstance(bulk, bool):
        raise InvalidInput(f"bulk must be True, False or None, not {type(bulk).__name__}")
    return Priority.BULK if bulk else Priority.LIVE


def priority_of_text(text: object, bulk: bool | None) -> Priority:
    """A long text that is given whole is a file. One that comes in parts has somebody waiting."""
    is_long = isinstance(text, str) and len(text) > _LONG_TEXT
    return priority_of(text, is_long if bulk is None else bulk)


async def take_turn() -> None:
    """Lets at most one bulk call go on in each pass of the event loop.

    A live frame needs several passes, which then stay short however many files there are.
    """
    async with _lock_of(asyncio.get_running_loop()):
        await asyncio.sleep(0)


@functools.lru_cache(maxsize=8)
def _lock_of(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()
