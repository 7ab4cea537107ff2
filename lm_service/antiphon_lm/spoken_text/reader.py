"""Reads arriving text into phrases: what a person would say, beside the text that it came from."""

import itertools
import re
from collections import deque
from dataclasses import dataclass, replace

from antiphon_lm.spoken_text import english
from antiphon_lm.spoken_text.markdown import Markdown, PlainText
from antiphon_lm.spoken_text.punctuation import (
    CLOSERS,
    has_sentence_mark,
    has_words,
    may_abbreviate,
    with_full_stop,
)
from antiphon_lm.spoken_text.reading import Reading
from antiphon_lm.spoken_text.reasoning import HiddenReasoning
from antiphon_lm.spoken_text.tokens import BREAK_TAG, Token, Tokenizer

_LONGEST_PAUSE, _USUAL_PAUSE = 10.0, 0.5  # seconds
_MOST_TOKENS = 32  # that one `take` reads, so that no text holds up the event loop
_LEADING_MARKS = re.compile(r"([,.;:!?]++)(?: |\Z)")
_ITEM_NUMBER = re.compile(r"\d{1,3}\.")


@dataclass(frozen=True)
class Phrase:
    """A word, or a few that are read as one, such as `$5 million`."""

    source: str  # as it was sent, with any white space and markup around it
    text: str  # what is said, which may be nothing
    ends_sentence: bool = False
    pause: float = 0.0  # seconds, for a break tag


class TextReader:
    """Takes text in any parts, and gives phrases whose sources join to exactly that text."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._tokens, self._reasoning = Tokenizer(), HiddenReasoning(hides=reading.clean)
        self._blocks = Markdown(reading) if reading.clean else PlainText()
        self._held: Phrase | None = None  # the last word, until it is known what follows it
        self._unsaid = ""  # source that goes with the next word
        self._words: deque[Phrase] = deque()  # cleaned, but not yet spelled
        self._sentence_has_words = False
        self._is_closed = self._is_flushing = False

    def add(self, text: str) -> None:
        self._tokens.add(self._reasoning.hide(text))
        self._is_flushing = False

    def close(self) -> None:
        if not self._is_closed:
            self._tokens.add(self._reasoning.hide("", is_last=True))
        self._is_closed = True

    def flush(self) -> None:
        """Takes the sentence so far to be over, although more text may come."""
        self._is_flushing = True

    @property
    def is_done(self) -> bool:
        is_empty = self._tokens.is_empty and not (self._words or self._held or self._unsaid)
        return self._is_closed and is_empty

    @property
    def may_end_sentence(self) -> bool:
        """Whether the text that `take` is holding back looks like a finished sentence."""
        pending = self._tokens.pending
        if BREAK_TAG.search(pending):
            return True
        if words := pending.split():
            may_be_decimal = re.fullmatch(r"\d\.", pending[-2:])  # `3.` may become `3.5`
            return has_sentence_mark(self._blocks.peek(words[-1])) and not may_be_decimal
        held = self._held
        return bool(held and (may_abbreviate(held.text) or self._blocks.has_ended_block(pending)))

    def take(self) -> Phrase | None:
        """The next phrase, or None if that depends on text that is still to come."""
        at_end = self._is_closed or self._is_flushing
        for _ in range(_MOST_TOKENS):
            if phrase := self._spell(at_end=False):
                return phrase
            if not (token := self._tokens.take(at_end)):
                break
            self._read(token)
        else:
            return Phrase("", "")
        if at_end:
            self._finish()
        return self._spell(at_end)

    def _read(self, token: Token) -> None:
        text, starts_block = self._blocks.read(token)
        source = self._reasoning.restore(token.source)
        if starts_block:
            self._release(ends_sentence=True, add_full_stop=True)
        if tag := BREAK_TAG.fullmatch(token.text):
            self._release()
            self._hold(source, "", pause=_seconds(tag))
            self._release()
            return
        if text != token.text and (marks := _LEADING_MARKS.match(text)):
            text = text[marks.end() :]  # what they followed is gone, so they go to the last word
            if self._held and self._held.text.rstrip(CLOSERS)[-1:] not in ",.;:!?":
                self._held = replace(self._held, text=self._held.text + marks[1])
        if text:
            goes_on = text[0].isdigit() or text[0].islower()
            self._release(self._holds_sentence_end() and not goes_on)
            self._hold(source, text)
        elif self._held:
            self._held = replace(self._held, source=self._held.source + source)
        else:
            self._unsaid += source
        if self._held and self._holds_sentence_end() and not may_abbreviate(self._held.text):
            self._release(ends_sentence=True)

    def _hold(self, source: str, text: str, pause: float = 0.0) -> None:
        self._held, self._unsaid = Phrase(self._unsaid + source, text, pause=pause), ""

    def _release(self, ends_sentence: bool = False, add_full_stop: bool = False) -> None:
        if held := self._held:
            self._sentence_has_words |= has_words(held.text)
            add_full_stop &= self._reading.clean and self._sentence_has_words
            text = with_full_stop(held.text) if add_full_stop else held.text
            self._words.append(replace(held, text=text, ends_sentence=ends_sentence))
            self._held = None
        self._sentence_has_words &= not ends_sentence

    def _finish(self) -> None:
        stalled_at_blank_line = not self._is_closed and self._blocks.has_ended_block("")
        is_block_end = self._blocks.is_in_line_block or stalled_at_blank_line
        self._release(ends_sentence=True, add_full_stop=is_block_end)
        if self._is_closed and self._unsaid:
            self._hold("", "")
            self._release()

    def _holds_sentence_end(self) -> bool:
        text = self._held.text if self._held else ""
        if not has_sentence_mark(text.rpartition(" ")[2]):
            return False
        if _ITEM_NUMBER.fullmatch(text):  # a list's number, or a German date
            return self._sentence_has_words and not self._reading.language.has_dotted_ordinals
        return self._sentence_has_words or has_words(text)

    def _spell(self, at_end: bool) -> Phrase | None:
        """The first waiting word, joined with any that are read with it."""
        language, words = self._reading.language, self._words
        if not (words and words[0].text and self._reading.spells):
            return words.popleft() if words else None
        texts: list[str] = []
        for word in itertools.takewhile(lambda word: word.text, words):
            texts.append(word.text)
            if word.ends_sentence or not english.needs_more(texts):
                break
        else:
            if len(texts) == len(words) and not at_end:
                return None
        said, count = english.spell_first(texts, language.writes_day_first)
        taken = [words.popleft() for _ in range(count)]
        return Phrase("".join(word.source for word in taken), said, taken[-1].ends_sentence)


def _seconds(tag: re.Match[str]) -> float:
    if not tag["time"]:
        return _USUAL_PAUSE
    return min(float(tag["time"]) / (1 if tag["unit"] in "sS" else 1000), _LONGEST_PAUSE)
