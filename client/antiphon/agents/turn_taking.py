"""Decides who has the floor. A sound pauses the agent at once, and only real words stop it."""

import math
import re
from collections.abc import Callable

from antiphon.agents.ear import Ear
from antiphon.agents.noise import EchoDetector, ToneDetector
from antiphon.agents.pauses import Pauses
from antiphon.agents.playback import Playback
from antiphon.agents.turns import Turn, Turns
from antiphon.audio.activity import ActivityDetector
from antiphon.frames import FRAME_RATE, Samples
from antiphon.results import Event, TurnEnd, Word

# In English and French, which are the languages of Kyutai's speech-to-text models.
_HESITATION = re.compile(r"u+[hm]+|e+r+m*|a+h+|o+h+|h*m+|euh|hum|huh|")
_BACKCHANNEL = re.compile(r"uhhuh|m+h+m+|aha|ye[ap]h?|yup|ok(ay)?|(al)?right|sure|ouais|daccord")
_ECHO_DELAY = (-0.7, 0.5)  # seconds from when a word counts as heard to when its echo starts


class TurnTaking:
    """Takes the line's frames and the ear's words, and gives the agent the caller's turns."""

    def __init__(
        self, ear: Ear, playback: Playback, turns: Turns, on_heard: Callable[[Event], None]
    ) -> None:
        self.pauses, self.echo = Pauses(ear.model), EchoDetector()
        self.is_loud = False
        self._ear, self._playback, self._turns, self._on_heard = ear, playback, turns, on_heard
        self._activity, self._tones = ActivityDetector(), ToneDetector()
        self._frames = 0
        self._flushed_at = -math.inf
        self._words: list[Word] = []  # of the turn that is open
        self._told = self._echoed = 0  # among those words
        self._has_real_words = False
        self._has_echo = False  # that only its words give away, so that loudness means nothing

    @property
    def now(self) -> float:
        """Seconds into the call."""
        return self._frames / FRAME_RATE

    @property
    def caller_has_floor(self) -> bool:
        may_be_speaking = not self._has_echo and self.pauses.may_be_speech(self._ear.settled)
        return self.pauses.rule is not None and (self._has_real_words or may_be_speaking)

    @property
    def needs_audio(self) -> bool:
        """Whether it takes more of the line to find out what the caller has said."""
        has_open_turn = self.pauses.rule is not None and bool(self._words)
        return has_open_turn or self.pauses.has_unheard_sound(self._ear.settled)

    def push(self, frame: Samples) -> None:
        is_noise = self.echo.is_echo(frame) | self._tones.is_tone(frame)
        self._ear.push(self.now, frame * 0 if is_noise else frame)
        self._frames += 1
        self.is_loud = not is_noise and self._activity.push(frame)
        if self.is_loud:
            self.pauses.note_sound(self.now, self._ear.settled)
        self._decide()

    def hear(self, time: float, probabilities: list[float], words: list[Word]) -> None:
        self.pauses.note_heads(time, probabilities)
        for word in words:
            self._hear_word(word)
        self._decide()

    def end_turn(self) -> None:
        """Gives the agent the words so far, unless they were only fillers or our own echo."""
        words = self._words
        if words and not self.pauses.rule:
            self._take_floor()
        # At the end of a question, "yeah" is its answer.
        is_answer = self._playback.is_nearly_over and bool(self._playback.queue)
        agrees = any(_BACKCHANNEL.fullmatch(_plain(word.text)) for word in words)
        self._has_echo |= bool(words) and self._echoed == len(words)
        if self._has_real_words or (agrees and not self._echoed and (is_answer or self._is_idle)):
            self._tell()
            self._on_heard(TurnEnd(words[-1].end))
            text = " ".join(word.text for word in words)
            self._turns.add(Turn("caller", text, words[0].start, words[-1].end))
        self.drop_turn()

    def drop_turn(self) -> None:
        self._words, self._told, self._echoed, self._has_real_words = [], 0, 0, False

    @property
    def _is_idle(self) -> bool:
        """Whether the agent is neither speaking nor working on an answer."""
        return self._turns.is_awaited and not self._playback.queue

    def _decide(self) -> None:
        pauses, settled = self.pauses, self._ear.settled
        is_new = self._flushed_at < pauses.sound_end and pauses.has_unheard_sound(settled)
        if is_new and pauses.has_gone_quiet(self.now):
            self._flushed_at = self.now
            self._ear.flush(self.now)
        if self._words and pauses.ends_turn(self._words[-1], self.now, settled):
            self.end_turn()

    def _hear_word(self, word: Word) -> None:
        text, is_manual = _plain(word.text), self.pauses.rule is None
        is_echo = not is_manual and self._is_echo(text, word.start)
        if (is_echo and self._has_echo) or self._tones.began_at(word.start):
            return
        self._words.append(word)
        self._echoed += is_echo
        is_backchannel = _BACKCHANNEL.fullmatch(text) and not self._is_idle
        is_filler = is_backchannel or _HESITATION.fullmatch(text)
        if not (is_echo or is_filler or is_manual or self._has_real_words):
            self._has_real_words = True
            self._tell()  # before the speech stops, so that a protocol gives the cause first
            self._take_floor()
        if self._has_real_words or is_manual:
            self._tell()

    def _is_echo(self, text: str, start: float) -> bool:
        """A caller may answer with our last word, so a first echo must start while we speak."""
        if not (self._has_echo or self._echoed or start < self._playback.last_sound):
            return False
        earliest, latest = _ECHO_DELAY
        ours = self._playback.recent_words
        return any(earliest <= start - time <= latest and _plain(w) == text for time, w in ours)

    def _take_floor(self) -> None:
        self._has_real_words = True
        self._turns.supersede()
        self._playback.interrupt()

    def _tell(self) -> None:
        untold, self._told = self._words[self._told :], len(self._words)
        for word in untold:
            self._on_heard(word)


def _plain(word: str) -> str:
    return "".join(filter(str.isalnum, word)).lower()
