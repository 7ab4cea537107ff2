"""Files that replace their target only once they are whole."""

import os
from pathlib import Path
from typing import Self

from antiphon.errors import InvalidInput


class Draft:
    """A file beside its target. Unless it is kept, leaving the block removes it."""

    def __init__(self, target: Path) -> None:
        self._target = target
        # A link, a device or a pipe must be written to, never replaced.
        self._in_place = target.is_symlink() or (target.exists() and not target.is_file())
        self._path = target if self._in_place else target.with_name(f".{os.urandom(8).hex()}.part")
        self._kept = False
        try:
            self.file = self._path.open("wb")
        except OSError as error:
            raise InvalidInput(f"cannot write {target}: {error.strerror}") from error

    def keep(self) -> None:
        self._kept = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.file.close()
            if self._kept and not self._in_place:
                self._path.replace(self._target)
        finally:
            if not self._in_place:
                self._path.unlink(missing_ok=True)
