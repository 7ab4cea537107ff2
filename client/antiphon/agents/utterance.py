"""One thing that an agent says: its text as that is written, its audio, and how much was played."""

import re
from collections import deque
from typing import NamedTuple

import numpy as np

from antiphon.errors import Error
from antiphon.frames import FRAME_SAMPLES, Samples, frames_covering

_QUIET = 10 ** (-55 / 10)  # mean square; full scale is 1
_LETTER_SECONDS = 0.06  # at a usual pace, with a space counted as a letter
_LONG_WORD = 5  # frames, after which a word counts as heard even if it has not ended
_FINISHING = 2  # frames for which a pause waits for the end of a word
_LONGEST_REWIND, _BLIND_REWIND = 12, 3  # frames: to a word's start, and if none is known
_TAIL = 2  # frames of silence that are kept after the last word
_FADE_OUT = np.clip(1 - np.arange(FRAME_SAMPLES, dtype=np.float32) / 240, 0, 1)
_WORD = re.compile(r"\s*\S+\s*|\s+")


class _Word(NamedTuple):
    frame: int
    text: str  # as it was written, with its white space


class Utterance:
    """The agent writes its text, the voice adds its audio, and the playback plays that."""

    def __init__(self, is_interruptible: bool) -> None:
        self.is_interruptible = is_interruptible
        self.written = ""
        self.is_written = False
        self.sent = 0  # characters that the voice has taken
        self.is_being_made = False
        self.refusal: Error | None = None  # why the model would not say some of it
        self.heard = ""
        self.start: float | None = None  # seconds into the call
        self.end = 0.0
        self.is_over = self.was_interrupted = False
        self._frames: dict[int, Samples] = {}  # that may yet be played
        self._made = self._position = 0  # frames
        self._last_sound = -1
        self._breaks = {0}  # the frames before which a pause cuts no word
        self._words: deque[_Word] = deque()  # that have not been heard

    @property
    def has_unsent_text(self) -> bool:
        return bool(self.written[self.sent :].strip())

    @property
    def is_made(self) -> bool:
        """Whether all its audio has come."""
        return self.is_written and not (self.is_being_made or self.has_unsent_text)

    @property
    def frames_left(self) -> int:
        """Of those that have come. Once all have, the silence at their end is left out."""
        end = self._made
        if self.is_made:
            end = min(end, self._last_sound + 1 + _TAIL)
        return max(0, end - self._position)

    def add(self, audio: Samples, text: str) -> None:
        """Takes a frame, and the text that starts with it. Silence at the start is left out."""
        if text:
            self._add_words(text)
        is_quiet = not has_sound(audio)
        if is_quiet and not self._made and "<break" not in self.written:
            return
        self._frames[self._made] = audio
        if is_quiet:
            self._breaks.add(self._made + 1)
        else:
            self._last_sound = self._made
        self._made += 1

    def play(self, is_held: bool) -> Samples | None:
        """The next frame. If it is held, it finishes its word, or else will say that again."""
        position = self._position
        if not self.frames_left or (is_held and position in self._breaks):
            return None
        if is_held and self._breaks.isdisjoint(range(position, position + _FINISHING + 1)):
            starts = self._breaks.intersection(range(position - _LONGEST_REWIND, position))
            blind = max(position - _BLIND_REWIND, min(self._frames))
            self._position = max(starts & self._frames.keys(), default=blind)
            self._breaks.add(self._position)
            return (self._frames[position] * _FADE_OUT).astype(np.float32)
        self._frames.pop(position - _LONGEST_REWIND, None)
        self._position += 1
        return self._frames[position]

    def take_heard(self) -> str:
        """The text that has been heard since this was last asked."""
        is_whole, text = self.is_made and not (self.frames_left or self.refusal), ""
        while self._words and (is_whole or self._has_played(self._words[0].frame)):
            text += self._words.popleft().text
        self.heard += (text := text if self.heard else text.lstrip())
        return text

    def _has_played(self, start: int) -> bool:
        """Whether the word that starts at this frame has been heard."""
        played = range(start + 2, self._position + 1)
        return self._position - start >= _LONG_WORD or not self._breaks.isdisjoint(played)

    def _add_words(self, text: str) -> None:
        """Pocket TTS says only where a sentence starts, so its words are put at a usual pace."""
        last, now = self._words[-1].text if self._words else " ", self._made
        self._words = deque(_Word(min(word.frame, now), word.text) for word in self._words)
        if not (last[-1].isspace() or text[0].isspace()) and len(text.split()) == 1:
            self._words[-1] = self._words[-1]._replace(text=last + text)  # the word's next token
            return
        self._breaks.add(now)
        for word in _WORD.finditer(text):
            delay = frames_covering(_LETTER_SECONDS * word.start())
            self._words.append(_Word(now + delay, word[0]))


def has_sound(frame: Samples) -> bool:
    return float(np.dot(frame, frame)) > _QUIET * len(frame)
