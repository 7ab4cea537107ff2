"""Groups words into the cues of a subtitle file."""

import math
import textwrap
from dataclasses import dataclass

from antiphon.results import TurnEnd, Word
from antiphon.transcription.labels import speaker_of

_LINE_LENGTH = 42  # characters; a cue has up to two lines
_LONGEST_CUE = 7.0  # seconds
_SHORTEST_CUE = 1.0  # seconds, where the next cue leaves room
_LONGEST_GAP = 1.0  # seconds of silence inside a cue


@dataclass(frozen=True)
class Cue:
    start: int  # milliseconds
    end: int
    lines: list[str]
    speaker: str | None = None


class CueBuilder:
    """Groups one speaker's words into cues, which never overlap and never have zero length."""

    def __init__(self, speaker: str | None = None) -> None:
        self._speaker = speaker
        self._words: list[Word] = []
        self._must_break = False
        self._last_end = 0

    @property
    def open_since(self) -> float:
        """The millisecond at which the unfinished cue starts, or infinity if there is none."""
        return max(round(1000 * self._words[0].start), self._last_end) if self._words else math.inf

    def push(self, word: Word) -> Cue | None:
        """Adds a word, and gives the cue before it if the word starts a new one."""
        cue = self.finish(next_start=word.start) if self._words and not self._fits(word) else None
        self._words.append(word)
        self._must_break = (
            word.text.endswith((".", "?", "!")) and self._length(word) > _SHORTEST_CUE
        )
        return cue

    def end_turn(self) -> None:
        self._must_break = True

    def finish(self, next_start: float = math.inf) -> Cue | None:
        if not self._words:
            return None
        start, words, self._words = int(self.open_since), self._words, []
        until = min(max(words[-1].end, words[0].start + _SHORTEST_CUE), next_start)
        self._last_end = max(round(1000 * until), start + 1)
        return Cue(start, self._last_end, self._wrap(words), self._speaker)

    def has_paused(self, time: float) -> bool:
        """Whether a word at this time would be too late for the unfinished cue."""
        return bool(self._words) and time - self._words[-1].end > _LONGEST_GAP

    def _fits(self, word: Word) -> bool:
        return not self._must_break and not self.has_paused(word.start) and self._has_room(word)

    def _has_room(self, word: Word) -> bool:
        return self._length(word) <= _LONGEST_CUE and len(self._wrap([*self._words, word])) <= 2

    def _length(self, last_word: Word) -> float:
        return last_word.end - self._words[0].start

    def _wrap(self, words: list[Word]) -> list[str]:
        """The lines, of which the first leaves room for the speaker's label."""
        lines = textwrap.wrap(
            " ".join(word.text for word in words),
            _LINE_LENGTH,
            initial_indent=" " * len(label(self._speaker)),
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [line.lstrip() for line in lines]


class PhraseBuilder(CueBuilder):
    """Makes cues that only a pause, a sentence's end or a turn's end can break."""

    def _has_room(self, word: Word) -> bool:
        return True


class SpeakerCues:
    """Groups the words of any number of speakers into cues, in the order of their starts.

    Each speaker has cues of their own, so that people who talk at once stay readable.
    """

    def __init__(self, builder: type[CueBuilder] = CueBuilder) -> None:
        self._builder = builder
        self._builders: dict[str | None, CueBuilder] = {}
        self._waiting: list[Cue] = []

    def push(self, event: Word | TurnEnd) -> list[Cue]:
        """Adds an event, and gives the cues that nothing can come before any more."""
        if (speaker := speaker_of(event)) not in self._builders:
            self._builders[speaker] = self._builder(speaker)
        if isinstance(event, TurnEnd):
            self._builders[speaker].end_turn()
            return []
        ended = self._builders[speaker].push(event)
        paused = [other for other in self._builders.values() if other.has_paused(event.start)]
        return self._release([ended, *(other.finish() for other in paused)])

    def finish(self) -> list[Cue]:
        return self._release([builder.finish() for builder in self._builders.values()])

    def _release(self, ended: list[Cue | None]) -> list[Cue]:
        cues = sorted([*self._waiting, *filter(None, ended)], key=lambda cue: cue.start)
        until = min((builder.open_since for builder in self._builders.values()), default=math.inf)
        self._waiting = [cue for cue in cues if cue.start > until]
        return cues[: len(cues) - len(self._waiting)]


def label(speaker: str | None) -> str:
    return "" if speaker is None else f"{speaker}: "


def timestamp(milliseconds: int, decimal_mark: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{fraction:03}"
