"""Follows the caller's sounds and the model's pause heads, and says when the caller has stopped."""

import math
from dataclasses import replace

from antiphon.frames import FRAME_SECONDS, frames_covering
from antiphon.results import Word
from antiphon.transcription.turns import TurnRule, choose_rule
from antiphon.transport.routing import LmInfo

# All in seconds.
_MARGIN = FRAME_SECONDS - 1e-3  # after a sound, by which any word in it has begun
_PLAIN_PAUSE = 0.8  # of quiet, which ends a turn that the heads have no view of
_LONGEST_PAUSE = 2.0  # beyond the rule's hold, which ends a turn whatever the heads say
_EARLY_HEADS = 0.3  # by which the heads may rise before the last word starts
_LONGEST_NOISE = 1.5  # with no word in it, after which a sound is the line's background


class Pauses:
    """Times are seconds into the call. Words trail the sound, and are known up to `settled`."""

    def __init__(self, model: LmInfo) -> None:
        self.rule: TurnRule | None = None  # None leaves it to markers to end turns
        self.sound_start = self.sound_end = -math.inf
        self._model = model
        self._pause_start: float | None = None  # since when the head has been above its threshold
        self._paused_frames = 0

    def follow(self, asked: TurnRule | bool | None) -> None:
        """Sets the rule. Of a model with no pause heads, only the rule's hold counts."""
        rule = asked if isinstance(asked, TurnRule) else TurnRule()
        if self._model.pause_heads or rule != replace(TurnRule(), hold=rule.hold):
            rule = choose_rule(rule, self._model) or rule
        self.rule = None if asked is False else rule

    def note_sound(self, now: float, settled: float) -> None:
        if not self.has_unheard_sound(settled):
            self.sound_start = now
        self.sound_end = now

    def note_heads(self, time: float, probabilities: list[float]) -> None:
        if not self.rule or self.rule.head is None:
            return
        if probabilities[self.rule.head] > self.rule.threshold:
            self._pause_start = self._pause_start if self._paused_frames else time
            self._paused_frames += 1
        elif self._paused_frames:  # speech begins, whatever noise came before it
            self.sound_start, self._pause_start, self._paused_frames = time, None, 0

    def has_unheard_sound(self, settled: float) -> bool:
        """Whether there has been a sound whose words are not all known."""
        return settled < self.sound_end + _MARGIN

    def may_be_speech(self, settled: float) -> bool:
        return self.has_unheard_sound(settled) and settled < self.sound_start + _LONGEST_NOISE

    def has_gone_quiet(self, now: float) -> bool:
        """Whether the line has been quiet for long enough, as the heads judge the last sound."""
        if not self.rule:
            return False
        if self._has_paused_after(self.sound_start):
            return now - self.sound_end >= _MARGIN
        hold, missed_it = self.rule.hold, self._has_paused_after(-math.inf)
        has_no_view = self.rule.head is None or missed_it
        pause = max(hold, _PLAIN_PAUSE) if has_no_view else hold + _LONGEST_PAUSE
        return now - self.sound_end >= pause - 1e-3

    def ends_turn(self, last: Word, now: float, settled: float) -> bool:
        """Whether a turn is over, with all of its words known."""
        if not self.rule:
            return False
        was_loud = last.start <= self.sound_end
        if was_loud and self.has_gone_quiet(now) and not self.has_unheard_sound(settled):
            return True
        # The rest is for a line that is never quiet, and for a voice that is never loud.
        if (
            self._has_paused_after(last.start)
            and settled >= (self._pause_start or 0) + _EARLY_HEADS
        ):
            return True
        return settled - last.end >= self.rule.hold + _LONGEST_PAUSE

    def _has_paused_after(self, time: float) -> bool:
        hold = max(2, frames_covering(self.rule.hold)) if self.rule else math.inf
        return self._paused_frames >= hold and (self._pause_start or 0) > time
