"""Keeps real time for a call's input."""

import math
import time

from antiphon.calls.feeder import STALL
from antiphon.frames import FRAME_SECONDS

_CATCHING_UP = 0.5  # seconds of late input that is taken without waiting


class Pace:
    """Keeps real time, for a line that is faster than that or has stalled."""

    def __init__(self, cushion: float, longest_block: float) -> None:
        """Both are in seconds.

        Args:
            cushion: By which the silence that stands in for the line runs ahead of real time.
            longest_block: Of audio that a live sender may send at a time.
        """
        self.supplied = 0  # frames of silence in a row
        self._cushion, self._longest_block = cushion, longest_block
        self._due = math.inf  # when the next frame would come, if the line were live
        self._sent_until = time.monotonic()  # when the input so far would end, if played live
        self._grace = STALL

    @property
    def until_due(self) -> float:
        """Seconds by which the next frame is early."""
        return min(self._due - time.monotonic(), FRAME_SECONDS)

    @property
    def until_stalled(self) -> float:
        """Seconds after which a frame of silence stands in for the line's next."""
        return self._sent_until + self._grace - time.monotonic()

    def count_frame(self, is_supplied: bool) -> None:
        now = time.monotonic()
        self._due = min(max(self._due, now - _CATCHING_UP), now) + FRAME_SECONDS
        self.supplied, self._grace = (self.supplied + 1, 0) if is_supplied else (0, STALL)
        start = max(self._sent_until, now - self._cushion * is_supplied)
        self._sent_until = min(start, now + self._longest_block) + FRAME_SECONDS

    def hurry(self, is_audio_over: bool) -> None:
        """The caller is waiting for an answer, however far ahead it has sent its audio."""
        self.supplied, self._sent_until = 0, time.monotonic() - self._cushion * is_audio_over
        if is_audio_over:
            self._grace = 0
