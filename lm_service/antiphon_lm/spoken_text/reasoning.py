"""Keeps a chat model's reasoning from being read, but not from the source that is accounted for."""

import re
from collections import deque

from antiphon.reasoning import ReasoningFilter

_BLANK = "\x1f"  # which is white space to every later stage


class HiddenReasoning:
    """A block becomes two blanks: one at once, to end the word before it, and one at its end."""

    def __init__(self, hides: bool) -> None:
        self._filter = ReasoningFilter() if hides else None
        self._originals: deque[str] = deque()  # of each blank that has not been restored
        self._block: list[str] = []

    def hide(self, text: str, is_last: bool = False) -> str:
        shown = []
        parts = self._filter.split(text, is_last) if self._filter else [(text, False)]
        for part, is_reasoning in parts:
            if is_reasoning:
                shown.append("" if self._block else self._blank_for(""))
                self._block.append(part)
            else:
                shown += [self._end_block(), part]
                self._originals.extend(_BLANK * part.count(_BLANK))
        return "".join(shown) + (self._end_block() if is_last else "")

    def restore(self, shown: str) -> str:
        """The source of the next stretch of what `hide` gave."""
        return re.sub(_BLANK, lambda _: self._originals.popleft(), shown)

    def _end_block(self) -> str:
        block, self._block = self._block, []
        return self._blank_for("".join(block)) if block else ""

    def _blank_for(self, original: str) -> str:
        self._originals.append(original)
        return _BLANK
