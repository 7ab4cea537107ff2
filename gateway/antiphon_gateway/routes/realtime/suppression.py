"""Keeps the model from going on with a response that was cancelled."""

from antiphon import AsyncCall, Chunk
from antiphon_gateway.lines import is_speech

_STOPPING_FRAMES = 8  # that a model needs to drop what it was saying
_WORD_GAP = 4  # frames; a model that is silent for longer has stopped


class Suppression:
    """While it lasts, the model's speech is thrown away.

    The model is muted until this is released, by the caller's speech or by a request. But one
    that is being talked over first gets a moment to yield by itself, since forcing its text also
    disturbs how it follows the caller.
    """

    def __init__(self, call: AsyncCall, frames_sent: int, is_talked_over: bool) -> None:
        self.is_released = is_talked_over
        self._call, self._frames_talked = call, call.frames_talked
        self._is_muted = False
        self._until = frames_sent + _STOPPING_FRAMES
        self._silent_frames = self._frames_answered = 0
        if not is_talked_over:
            self._mute(frames_sent)

    def lasts_through(self, chunk: Chunk, frames_sent: int) -> bool:
        self._silent_frames = 0 if is_speech(chunk) else self._silent_frames + 1
        self._frames_answered = chunk.index
        if not self.unmute_if_over():
            return True
        if not self._is_muted and self._silent_frames < _WORD_GAP:
            self._mute(frames_sent)
            return True
        return False

    def unmute_if_over(self) -> bool:
        """Is called for each frame too, as a whole turn may be sent between two chunks."""
        self.is_released |= self._call.frames_talked > self._frames_talked
        if is_over := self.is_released and self._frames_answered >= self._until:
            self._call.mute(False)
        return is_over

    def _mute(self, frames_sent: int) -> None:
        self._call.mute(True)
        self._is_muted, self._until = True, frames_sent + _STOPPING_FRAMES
