"""Tells when a model has had its say, so that a call that is ending can wait for that."""

from antiphon import Chunk
from antiphon.frames import FRAME_RATE
from antiphon_gateway.lines import is_speech

TIME_TO_ANSWER = 8.0  # seconds
_LONGEST_PAUSE = 1.5  # seconds, within a reply


class ReplyWatch:
    def __init__(self) -> None:
        self._now = self._caller_at = self._model_at = 0.0  # seconds into the call

    def note(self, chunk: Chunk) -> None:
        self._now = (chunk.index + 1) / FRAME_RATE
        if is_speech(chunk):
            self._model_at = self._now
        if chunk.caller_is_talking:
            self._caller_at = self._now

    def is_over(self, input_end: float) -> bool:
        """Whether nothing more is to be expected in answer to the audio up to that time."""
        if self._caller_at and self._caller_at >= self._model_at:
            return self._now >= max(input_end, self._caller_at + TIME_TO_ANSWER)
        return self._now >= max(input_end, self._model_at + _LONGEST_PAUSE)
