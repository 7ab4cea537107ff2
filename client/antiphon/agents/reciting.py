"""A dialogue model as a text-to-speech model: it hears silence, and says only what it is given."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator

from antiphon.audio.output import OutputFormat
from antiphon.calls.context import CallContext
from antiphon.calls.stream_call import StreamCall
from antiphon.frames import Samples, silent_frame
from antiphon.results import Chunk
from antiphon.steering import CallControls, Injection
from antiphon.transport.routing import LmInfo

_IN_FLIGHT = 4  # frames
_TAIL = 8  # frames after the last word's, as the audio trails the text
_CLAUSES = re.compile(r".{0,1000}[,;:.!?]\s|.{1000}\S{0,100}", re.DOTALL)


async def recite(
    context: CallContext, text: AsyncIterator[str], model: LmInfo, call_id: str
) -> AsyncGenerator[Chunk, None]:
    """Yields the speech of a text's parts. It asks for the first once it has its slots."""
    controls, room = CallControls(), asyncio.Semaphore(_IN_FLIGHT + model.output_delay)
    controls.says_only_injections = True

    async def line() -> AsyncIterator[Samples]:
        frame = silent_frame()
        async for clauses in _whole_clauses(text):
            controls.add(injection := Injection(clauses))
            while not injection.is_over:
                await room.acquire()
                yield frame
        for _ in range(_TAIL):
            yield frame

    call = StreamCall(line(), None, "pcm16", False, None, OutputFormat(), False, model.model)
    async with contextlib.aclosing(call.run(context, call_id, controls)) as chunks:
        async for chunk in chunks:
            room.release()
            yield chunk


async def _whole_clauses(parts: AsyncIterator[str]) -> AsyncIterator[str]:
    """A short pause comes between two injections, so they are cut where a speaker would pause."""
    text = ""
    async for part in parts:
        text += part
        while clauses := _CLAUSES.match(text):
            text = text[clauses.end() :]
            if clauses[0].strip():
                yield clauses[0]
    if text.strip():
        yield text
