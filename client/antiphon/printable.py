"""Text that a terminal or a player cannot mistake for commands."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text without control characters, but for tabs and line feeds."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)
