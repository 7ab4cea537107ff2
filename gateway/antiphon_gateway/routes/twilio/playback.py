"""What Twilio is sent of a call's chunks."""

import asyncio
import contextlib
import time
from typing import Any

from antiphon import FRAME_RATE, Chunk
from antiphon_gateway.lines import SPEECH_GAP, is_speech, to_base64

_CUSHION = 0.24  # seconds of audio that Twilio should have in hand, against jitter
_YIELD_FRAMES = 3  # of silence, which show that the model has given way
_LATE_MARK, _LONGEST_QUEUE = 1.0, 10.0  # seconds for which the last speech's end is waited for


class Playback:
    """Keeps Twilio's queue of audio short.

    Twilio plays all that it is sent, however late. So silence is left out while the queue is long,
    and speech that the model has broken off is cleared. A mark follows each stretch of speech, and
    its echo says that the stretch has been played.
    """

    def __init__(self, can_be_interrupted: bool) -> None:
        """`can_be_interrupted` is for a model that yields by itself, and does not say so."""
        self.must_clear = False
        self._can_be_interrupted = can_be_interrupted
        self._stretches = 0
        self._is_played = asyncio.Event()  # all the speech so far
        self._is_played.set()
        self._silent_frames = SPEECH_GAP
        self._played_by = 0.0  # when the queue runs out, on the monotonic clock

    def played(self, mark: object) -> None:
        if mark == self._mark["mark"]["name"] and self._silent_frames >= SPEECH_GAP:
            self._is_played.set()

    def messages(self, chunk: Chunk) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        self._silent_frames += 1
        has_yielded = chunk.caller_is_talking and self._silent_frames >= _YIELD_FRAMES
        has_yielded &= self._can_be_interrupted and not is_speech(chunk)
        if self.must_clear or (has_yielded and not self._is_played.is_set()):
            self.must_clear, self._played_by = False, 0
            self._is_played.set()
            messages.append({"event": "clear"})
        if is_speech(chunk):
            self._stretches += self._silent_frames > SPEECH_GAP
            self._silent_frames = 0
            self._is_played.clear()
        now = time.monotonic()
        if self._silent_frames <= SPEECH_GAP or self._played_by < now + _CUSHION:
            self._played_by = max(self._played_by, now) + 1 / FRAME_RATE
            messages.append({"event": "media", "media": {"payload": to_base64(chunk.data)}})
        return messages + [self._mark] * (self._silent_frames == SPEECH_GAP)

    def end_speech(self) -> list[dict[str, Any]]:
        """The mark for a stretch of speech that is known to be over, unless it has been sent."""
        is_unmarked, self._silent_frames = self._silent_frames < SPEECH_GAP, SPEECH_GAP
        return [self._mark] * is_unmarked

    async def until_played(self) -> None:
        queued = min(max(0, self._played_by - time.monotonic()), _LONGEST_QUEUE)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_played.wait(), queued + _LATE_MARK)

    @property
    def _mark(self) -> dict[str, Any]:
        return {"event": "mark", "mark": {"name": f"speech-{self._stretches}"}}
