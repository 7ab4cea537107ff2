"""Printing that a terminal cannot mistake for commands."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text without control characters, but for tabs and line feeds."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def note(message: str) -> None:
    """Tells the user something that is not the command's output."""
    sys.stderr.write(f"{printable(message)}\n")
    sys.stderr.flush()


def report_error(error: Exception | str) -> None:
    note(f"antiphon: error: {error}")
