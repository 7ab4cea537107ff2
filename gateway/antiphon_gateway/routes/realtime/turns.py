"""The caller's turns: the events that open and commit each, and those of its transcript."""

import math
from collections import deque
from dataclasses import dataclass, field

from antiphon import Word
from antiphon_gateway.routes.realtime.events import Json, Outbox, new_id
from antiphon_gateway.routes.realtime.items import Items, message

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_LONGEST_TRANSCRIPT = 100_000  # characters that are kept of a turn; about two hours' worth


@dataclass
class _Turn:
    start: float  # seconds into the client's audio
    end: float = math.inf
    id: str = field(default_factory=lambda: new_id("item"))
    is_announced: bool = False  # by `speech_started`
    is_cleared: bool = False
    transcript: str = ""

    def item(self, transcript: str | None) -> Json:
        part = {"type": "input_audio", "transcript": transcript}
        return message(self.id, "user", "completed", part)


class CallerTurns:
    """Times are seconds into the client's audio.

    The text trails the audio, so a turn that has been committed waits for its last words until
    `complete` is called.
    """

    def __init__(self, outbox: Outbox, items: Items) -> None:
        self._outbox, self.items = outbox, items
        self._open: _Turn | None = None
        self._waiting: deque[_Turn] = deque()
        self._last_end = 0.0

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def begin(self, time: float, announce: bool) -> _Turn:
        """Opens a turn, unless one is open. `announce` is for one that the server detected."""
        if self._open is None:
            start = max(time, self._last_end) if announce else self._last_end
            self._open = _Turn(start, is_announced=announce)
            if announce:
                self._buffer_event("speech_started", self._open, audio_start_ms=round(1000 * start))
        return self._open

    def hear(self, word: Word, announce: bool) -> None:
        earlier = (turn for turn in self._waiting if word.start <= turn.end)
        turn = next(earlier, None) or self.begin(word.start, announce)
        if not turn.is_cleared:
            delta = " " * bool(turn.transcript) + word.text
            turn.transcript = (turn.transcript + delta)[-_LONGEST_TRANSCRIPT:]
            self._transcription_event("delta", turn, delta=delta)

    def commit(self, time: float) -> None:
        turn, previous_id = self._close(time), self.items.last_id
        self._buffer_event("committed", turn, previous_item_id=previous_id)
        self.items.add(turn.item(None), previous_id)
        self.items.finish(turn.item(None))

    def clear(self, time: float) -> None:
        self._close(time).is_cleared = True
        self._outbox.add("input_audio_buffer.cleared")

    def complete(self, until: float = math.inf) -> None:
        """Gives the whole transcript of each turn that ended by this time."""
        for turn in self._take_waiting(until):
            usage = {"type": "duration", "seconds": round(turn.end - turn.start, 3)}
            self.items.amend(turn.item(turn.transcript))
            self._transcription_event("completed", turn, transcript=turn.transcript, usage=usage)

    def give_up(self, error: Json | None) -> None:
        """Ends the wait for transcripts that will not come. `error` is for a client that asked."""
        for turn in self._take_waiting(math.inf):
            if error:
                self._transcription_event("failed", turn, error=error)

    def _close(self, time: float) -> _Turn:
        turn, self._open = self.begin(time, announce=False), None
        turn.end = self._last_end = max(time, turn.start)
        self._waiting.append(turn)
        if turn.is_announced:
            self._buffer_event("speech_stopped", turn, audio_end_ms=round(1000 * turn.end))
        return turn

    def _take_waiting(self, until: float) -> list[_Turn]:
        turns = []
        while self._waiting and self._waiting[0].end <= until:
            turns.append(self._waiting.popleft())
        return [turn for turn in turns if not turn.is_cleared]

    def _buffer_event(self, name: str, turn: _Turn, **fields: object) -> None:
        self._outbox.add(f"input_audio_buffer.{name}", item_id=turn.id, **fields)

    def _transcription_event(self, name: str, turn: _Turn, **fields: object) -> None:
        self._outbox.add(f"{_TRANSCRIPTION}.{name}", item_id=turn.id, content_index=0, **fields)
