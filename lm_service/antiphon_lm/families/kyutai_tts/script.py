"""An utterance's words and breaks, and the rules that spread their tokens over the steps."""

from collections import deque
from dataclasses import dataclass, field
from typing import TypeAlias

NEXT_WORD, PADDING = 0, 3  # text tokens
SPEAKER_TOKENS = (1, 2)  # one comes before the first word of each turn
ABSENT = -1  # a token whose embedding is zero

_INITIAL_PADDING = 2  # steps before the first word
_MAX_PADDING = 8  # steps after which the next word is due, whatever the model draws

TextPair: TypeAlias = tuple[int, int]  # a token of the current word, and one of a word ahead


@dataclass(frozen=True)
class Entry:
    """A word, or with no tokens, a break."""

    text: str
    tokens: tuple[int, ...]
    min_steps: int  # before the next entry may start
    source: str = ""  # as it was sent, for the first word of a phrase


@dataclass
class Script:
    """The entries so far. It only grows, so one thread may add to it while another reads it."""

    entries: list[Entry] = field(default_factory=list)
    words: list[Entry] = field(default_factory=list)  # the entries that are not breaks
    is_complete: bool = False
    revision: int = 0  # rises after each change

    def add(self, entry: Entry) -> None:
        if entry.tokens:
            self.words.append(entry)
        self.entries.append(entry)
        self.revision += 1

    def complete(self) -> None:
        self.is_complete = True
        self.revision += 1


class Aligner:
    """Feeds a script to the model, and moves on to the next entry when the model asks for it.

    The model so decides how long each word lasts, and its decisions are the words' times.
    """

    def __init__(self, script: Script, words_ahead: int) -> None:
        self.script = script
        self.steps = 0
        # The step at which each entry started, and at last the one at which the script ran out.
        self.advances: list[int] = []
        self.end: int | None = None
        self._words_ahead = words_ahead
        self._words_started = 0
        self._tokens: deque[int] = deque()
        self._tokens_ahead: deque[int] = deque()  # which may run behind, and are never dropped
        self._steps_to_wait = self._padding_left = _INITIAL_PADDING

    @property
    def can_step(self) -> bool:
        """Whether the next step is the same, whatever text is still to come."""
        if self.script.is_complete or not self._may_advance:
            return True
        if (entry := self._next_entry) is None:
            return False
        return not entry.tokens or len(self.script.words) > self._words_started + self._words_ahead

    def preview(self, asks: bool) -> TextPair:
        """The next step's text, given whether the model asks for a word in it."""
        if self._advances(asks):
            if (entry := self._next_entry) is None:
                return PADDING, NEXT_WORD
            if entry.tokens:
                return entry.tokens[0], NEXT_WORD
        return next(iter(self._tokens), PADDING), next(iter(self._tokens_ahead), ABSENT)

    def step(self, asks: bool) -> TextPair:
        text = self.preview(asks)
        if self._advances(asks):
            self._advance()
        else:
            self._pad()
        self.steps += 1
        return text

    @property
    def _may_advance(self) -> bool:
        return not (self._tokens or self._steps_to_wait) and self.end is None

    @property
    def _next_entry(self) -> Entry | None:
        entries, index = self.script.entries, len(self.advances)
        return entries[index] if index < len(entries) else None

    def _advances(self, asks: bool) -> bool:
        return self._may_advance and (asks or not self._padding_left)

    def _advance(self) -> None:
        entry = self._next_entry
        self.advances.append(self.steps)
        if entry is None:
            self.end = self.steps
            return
        self._steps_to_wait = entry.min_steps
        if not entry.tokens:
            self._pad()
            return
        self._tokens.extend(entry.tokens[1:])
        self._padding_left = _MAX_PADDING
        if (ahead := self._words_started + self._words_ahead) < len(self.script.words):
            self._tokens_ahead.extend(self.script.words[ahead].tokens)
        self._words_started += 1

    def _pad(self) -> None:
        self._steps_to_wait = max(0, self._steps_to_wait - 1)
        self._padding_left = max(0, self._padding_left - 1)
        for queue in (self._tokens, self._tokens_ahead):
            if queue:
                queue.popleft()
