"""Tells a chat model's reasoning from its answer, in text that may still be arriving."""

import re
from collections.abc import Iterator

_TAGS = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad|inner_monologue)"
_OPENER = re.compile(
    rf"""(?<!`)(?: <(?P<tag>{_TAGS})(?:\s[^<>/]{{0,100}})?>
                 | \[think\] | ◁think▷ | <\|(?:begin_of_thought|start_thinking)\|>
                 | <\|channel\|?>(?:analysis|thought) )""",
    re.VERBOSE | re.IGNORECASE,
)
_UNTAGGED_CLOSER = (
    r"\[/think\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|final<\|message\|>|<channel\|>"
)
_MAY_OPEN = re.compile(
    rf"(?:<[\w:|]{{0,20}}|<{_TAGS}\s[^<>/]{{0,100}}|<\|channel\|?>\w{{0,8}}|[\[◁][think]{{0,5}})\Z",
    re.IGNORECASE,
)
_LONGEST_OPENER, _LONGEST_CLOSER = 130, 40  # characters


class ReasoningFilter:
    """Finds `<think>` blocks and their like. How the text is cut changes nothing.

    A block that is never closed lasts to the end. A tag in backticks is only being talked about.
    """

    def __init__(self) -> None:
        self._closer: re.Pattern[str] | None = None  # of the block that is open
        self._held = ""  # what may be the start of a tag
        self._previous = " "  # the character before that

    def answer(self, text: str, is_last: bool = False) -> str:
        """As much of the text so far as is sure to be no reasoning."""
        return "".join(part for part, is_reasoning in self.split(text, is_last) if not is_reasoning)

    def split(self, text: str, is_last: bool = False) -> Iterator[tuple[str, bool]]:
        """The parts of the text, each with whether it is reasoning. Tags count as that."""
        text, start = self._previous + self._held + text, 1
        while tag := (self._closer or _OPENER).search(text, start):
            yield text[start : tag.start()], self._closer is not None
            yield tag[0], True
            self._closer, start = None if self._closer else _closer_of(tag), tag.end()
        end = len(text)
        if self._closer and not is_last:
            end = max(start, end - _LONGEST_CLOSER)
        elif not is_last and (begun := _MAY_OPEN.search(text, max(start, end - _LONGEST_OPENER))):
            end = begun.start()
        self._previous, self._held = text[end - 1], text[end:]
        yield text[start:end], self._closer is not None


def _closer_of(opener: re.Match[str]) -> re.Pattern[str]:
    name = opener["tag"]
    return re.compile(rf"</{name}\s{{0,8}}>" if name else _UNTAGGED_CLOSER, re.IGNORECASE)
