"""Tells a voice's name from a voice's file."""

import os
from collections.abc import Container
from pathlib import Path

from antiphon.errors import InvalidInput


class VoiceName(str):
    """A voice that is never taken for a file, whatever it looks like. Use it for others' input."""


def names_a_file(voice: object, listed: Container[str] = ()) -> bool:
    """Whether a voice is a path, given the names that a model lists.

    A listed name, a bare word or `NAME.pt` is a name, even if a file has it too.
    """
    if isinstance(voice, os.PathLike):
        return True
    if not isinstance(voice, str):
        raise InvalidInput(f"voice must be a name or a file, not {type(voice).__name__}")
    if isinstance(voice, VoiceName) or voice in listed:
        return False
    return Path(voice).name != voice or Path(voice).suffix not in ("", ".pt")
