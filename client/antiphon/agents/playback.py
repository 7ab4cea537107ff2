"""Plays what an agent says, in order, and puts what was played in the transcript."""

import math
from collections import deque

from antiphon.agents.observer import Observer
from antiphon.agents.turns import Turn, Turns
from antiphon.agents.utterance import Utterance, has_sound
from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SECONDS, NO_AUDIO, Samples
from antiphon.tasks import Changes

_MOST_WAITING = 64  # utterances
_LAST_SECOND = 12  # frames


class Playback:
    def __init__(self, changes: Changes, turns: Turns, observer: Observer) -> None:
        self.queue: deque[Utterance] = deque()
        self.frames_played = 0
        self.last_sound = -math.inf  # seconds into the call
        self.recent_words: deque[tuple[float, str]] = deque(maxlen=64)  # and when each was heard
        self._changes, self._turns, self._observer = changes, turns, observer
        self._has_ended = False

    @property
    def to_make(self) -> Utterance | None:
        """The first utterance that lacks audio, if it has text for the voice."""
        first = next((utterance for utterance in self.queue if not utterance.is_made), None)
        return first if first and first.has_unsent_text else None

    @property
    def is_ready(self) -> bool:
        """Whether there is a frame to play, or an utterance to finish."""
        return bool(self.queue and (self.queue[0].frames_left or self.queue[0].is_made))

    @property
    def is_nearly_over(self) -> bool:
        left = sum(one.frames_left if one.is_made else math.inf for one in self.queue)
        return left <= _LAST_SECOND

    def add(self, utterance: Utterance) -> None:
        if len(self.queue) >= _MOST_WAITING:
            raise InvalidInput(f"{_MOST_WAITING} texts are waiting to be said already")
        self.queue.append(utterance)
        if self._has_ended:
            self.stop(utterance)
        self._changes.notify()

    def play(self, now: float, is_held: bool) -> tuple[Samples | None, str]:
        """The frame that starts at `now`, if any, and the text that has been heard with it."""
        if not self.queue:
            return None, ""
        utterance = self.queue[0]
        audio = utterance.play(is_held and utterance.is_interruptible)
        is_first, text = not utterance.heard, utterance.take_heard()
        if audio is not None and has_sound(audio):
            self.last_sound = now + FRAME_SECONDS
        if audio is not None or text:
            self.frames_played += 1
            utterance.start = now if utterance.start is None else utterance.start
            utterance.end = round(now + FRAME_SECONDS, 3)
            self.recent_words += [(now, word) for word in text.split()]
            self._observer.on_played(NO_AUDIO if audio is None else audio, text)
        if utterance.is_made and not utterance.frames_left:
            self._finish(utterance)
        return audio, f" {text}" if text and is_first else text

    def interrupt(self) -> None:
        for utterance in [one for one in self.queue if one.is_interruptible]:
            self.stop(utterance)

    def stop(self, utterance: Utterance) -> None:
        if not utterance.is_over:
            utterance.was_interrupted = True
            self._finish(utterance)

    def stop_all(self) -> None:
        while self.queue:
            self.stop(self.queue[0])

    def end(self) -> None:
        """Stops what is being said, and whatever is added from now on."""
        self._has_ended = True
        self.stop_all()

    def _finish(self, utterance: Utterance) -> None:
        self.queue.remove(utterance)
        utterance.is_over, was_cut = True, utterance.was_interrupted
        if utterance.start is not None:
            is_whole = not (was_cut or utterance.refusal)
            utterance.heard = (utterance.written if is_whole else utterance.heard).strip()
            if text := utterance.heard:
                self._turns.add(Turn("agent", text, utterance.start, utterance.end, None, was_cut))
            self._observer.on_spoken(was_cut)
        self._changes.notify()
