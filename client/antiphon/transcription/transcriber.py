"""Puts words, turn ends and markers in order, on the caller's clock."""

import bisect
import math
from dataclasses import dataclass
from typing import Self

from antiphon.audio.timeline import Timeline
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_RATE, frames_covering
from antiphon.results import Chunk, Event, Marker, TurnEnd, Word
from antiphon.transcription.turns import Pause, TurnDetector, TurnRule, choose_rule
from antiphon.transcription.words import WordBuilder
from antiphon.v1.lm_pb2 import LmServiceGetInfoResponse, Transcription

_LONGEST_WORD = 12  # frames that a marker or a turn's end may wait for an unfinished word


@dataclass(frozen=True)
class _PendingEvent:
    """A marker or a pause, waiting for the text of the audio before it."""

    due: int  # the frame by which every word before it has begun
    time: float
    subject: Marker | Pause


class Transcriber:
    """Turns one call's chunks into words, turn ends and markers.

    Frames are counted from the first one after the model's silence prefix.
    """

    def __init__(self, model: Transcription, turn_rule: TurnRule | None) -> None:
        self.recording = Timeline()  # from the caller's samples to the clock of their file
        self.seconds = 0.0  # of the caller's audio, transcribed so far
        self._supplied = Timeline()  # from what the model heard to the caller's samples
        self._delay = model.delay_seconds
        self._flush_frames = model.flush_frames
        self._words = WordBuilder(model.padding_token, model.boundary_token)
        self._turns = turn_rule and TurnDetector(turn_rule)
        self._waiting: list[_PendingEvent] = []
        self._frames = 0
        self._last_word_end = 0.0

    @classmethod
    def for_model(cls, lm: LmServiceGetInfoResponse, turns: TurnRule | bool | None) -> Self:
        """Raises `InvalidInput` if the model cannot do what is asked."""
        if not lm.HasField("transcription"):
            raise InvalidInput(
                f"{lm.model} is not a speech-to-text model; serve one, such as kyutai/stt-1b-en_fr"
            )
        return cls(lm.transcription, choose_rule(turns, lm))

    def leave_out(self, start: float, end: float) -> None:
        """Says that between these seconds, the model heard silence that the client had added."""
        self._supplied.skip(start, start - end)

    def expect(self, marker: Marker, heard: float) -> None:
        """Registers a marker that comes after `heard` seconds of the model's input."""
        self._wait(marker, frames_covering(heard))

    @property
    def frames_for_markers(self) -> int:
        """How many frames the model must be sent, in all, for every marker to come back."""
        for waiting in reversed(self._waiting):
            if isinstance(waiting.subject, Marker):
                return waiting.due + _LONGEST_WORD + 1
        return 0

    @property
    def settled(self) -> float:
        """The time before which no more words will start."""
        return self.seconds if (start := self._words.open_start) is None else start

    def push(self, chunk: Chunk) -> list[Event]:
        assert chunk.text_token is not None
        frame, self._frames = chunk.index, chunk.index + 1
        self.seconds = self._callers_time(frame / FRAME_RATE - self._delay)
        if self._turns and (pause := self._turns.push(frame, chunk.pause.tolist())):
            self._wait(pause, pause.first_frame)
        events = self._heard(self._words.push(frame, chunk.text_token, chunk.text, self.seconds))
        return events + self._release(frame)

    def finish(self) -> list[Event]:
        """Ends the transcript, and returns the last word and any events that were waiting."""
        self.seconds = self._callers_time(self._frames / FRAME_RATE - self._delay)
        return self._heard(self._words.end(self.seconds)) + self._release(math.inf)

    def _callers_time(self, heard: float) -> float:
        return round(self.recording.read(self._supplied.read(heard)), 3)

    def _wait(self, subject: Marker | Pause, frames_before: int) -> None:
        time = self._callers_time(frames_before / FRAME_RATE)
        waiting = _PendingEvent(frames_before + self._flush_frames - 1, time, subject)
        bisect.insort(self._waiting, waiting, key=lambda other: other.due)

    def _heard(self, words: list[Word]) -> list[Event]:
        if words:
            self._last_word_end = words[-1].end
            if self._turns:
                self._turns.hear_word()
        return list(words)

    def _release(self, frame: float) -> list[Event]:
        events: list[Event] = []
        while self._waiting and (waiting := self._waiting[0]).due <= frame:
            if (begun := self._words.open_since) is not None and begun <= waiting.due:
                if frame < waiting.due + _LONGEST_WORD:
                    break
                events += self._heard(self._words.end(self.seconds))
            del self._waiting[0]
            if isinstance(waiting.subject, Marker):
                events.append(waiting.subject)
            elif self._turns and self._turns.ends_turn(waiting.subject):
                events.append(TurnEnd(max(waiting.time, self._last_word_end)))
        return events
