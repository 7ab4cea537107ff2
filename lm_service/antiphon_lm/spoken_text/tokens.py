"""Cuts arriving text into tokens: runs without white space, or whole tags, links and formulas.

Only this stage sees a part of a word, and it gives out no token that later text could change. So
nothing after it can depend on how the text was cut.
"""

import re
from dataclasses import dataclass

from antiphon_lm.spoken_text import hyphens, maths, ssml
from antiphon_lm.spoken_text.punctuation import CLOSERS, UNSPACED_MARKS

_LONGEST_RUN = 2000  # characters; it bounds the work of every pattern that reads a token
_MOST_RUNS = 40  # in one tag, comment, link target or formula
_RUN = re.compile(
    rf"""(\s{{0,{_LONGEST_RUN}}}+)
    ([^\s{UNSPACED_MARKS}]{{0,{_LONGEST_RUN}}}+
     (?:[{UNSPACED_MARKS}][{UNSPACED_MARKS}{re.escape(CLOSERS)}]{{0,20}}+)?)
    (\s?)""",
    re.VERBOSE,
)
_UNFINISHED = re.compile(
    rf"""(?: {ssml.UNFINISHED}
          | <[a-zA-Z][\w:-]*+ (?:\s++[\w:-]++(?:\s*+=[^<>]*+)?)?  # a tag
          | <(?:\?xml|!DOCTYPE) [^<>]*+
          | <!-- (?:(?!-->|<!--).)*+                              # a comment
          | \]\( [^\s()\[\]]++ (?:\s++["'][^()\[\]]*+)?           # a link's target and title
          | \x1b\] [^\x07\x1b]*+                                  # a terminal's title or link
          | (?P<span> {maths.UNFINISHED} | {hyphens.UNFINISHED} )
        )\Z""",
    re.VERBOSE | re.DOTALL,
)
_FINISHER = re.compile(r"[>)\x07\x1b]")
_SPAN = re.compile(f"{maths.FORMULA} | {hyphens.BROKEN}", re.VERBOSE | re.DOTALL)
_BLANK = re.compile(r"\s*+")

BREAK_TAG = re.compile(
    r"""<break(?:\s++(?:time\s*=\s*["']?(?P<time>[0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})
    \s?(?P<unit>m?s)["']?|strength\s*=\s*["']?[\w-]++["']?))?\s*+/?>""",
    re.VERBOSE | re.IGNORECASE,
)
BLOCK_TAG = re.compile(
    r"<(?:br|hr|/?(?:p|s|li|h[1-6]|div|tr|summary))(?:\s++[\w:-]++\s*+=[^<>]*+|\s*+/?)>",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Token:
    before: str  # white space
    text: str  # empty if only white space is left
    after: str  # the one white space character that shows the text to be whole, if any

    @property
    def source(self) -> str:
        return self.before + self.text + self.after


class Tokenizer:
    """Takes text in any parts, and gives tokens whose sources join to exactly that text."""

    def __init__(self) -> None:
        self._text = ""
        self._start = 0  # of the next token

    def add(self, text: str) -> None:
        self._text, self._start = self.pending + text, 0

    @property
    def pending(self) -> str:
        return self._text[self._start :]

    @property
    def is_empty(self) -> bool:
        return self._start == len(self._text)

    def take(self, at_end: bool) -> Token | None:
        """The next token, or None if it is not whole yet. With `at_end`, no text is waited for."""
        first = self._run(self._start, at_end)
        last = first and self._last_run(first, at_end)
        if self.is_empty or not first or not last:
            return None
        start, end, next_start = first.start(2), last.end(2), last.end()
        for pattern in (BREAK_TAG, BLOCK_TAG):  # these tags are tokens of their own
            tag = pattern.search(self._text, start, end)
            if tag and tag.span() != (start, end):
                end = next_start = tag.start() if tag.start() > start else tag.end()
        if at_end and _BLANK.fullmatch(self._text, next_start):
            next_start = len(self._text)
        self._start = next_start
        return Token(first[1], self._text[start:end], self._text[end:next_start])

    def _run(self, start: int, at_end: bool) -> re.Match[str] | None:
        run = _RUN.match(self._text, start)
        return run if run and (at_end or run[3] or run.end() < len(self._text)) else None

    def _last_run(self, first: re.Match[str], at_end: bool) -> re.Match[str] | None:
        """The run that finishes whatever `first` opens. If none does, `first` stands alone."""
        last = run = first
        start, opened = first.start(2), _UNFINISHED.search(first[2])
        for _ in range(_MOST_RUNS - 1):
            if not (opened and run[2]) or run.end(2) - first.start(2) > _LONGEST_RUN:
                break
            if not (following := self._run(run.end(), at_end)):
                return last if maths.PRICE.match(self._text, start + opened.start()) else None
            run, text = following, self._text[start : following.end(2)]
            if not _UNFINISHED.match(text, opened.start()):
                span = _SPAN.match(text, opened.start())
                if not (span if opened["span"] else _FINISHER.search(run[2])):
                    break
                # What closed a formula opens no other.
                start = start + span.end() if span and span[0][-1] == "$" else run.start(2)
                last, opened = run, _UNFINISHED.search(self._text[start : run.end(2)])
        return last
