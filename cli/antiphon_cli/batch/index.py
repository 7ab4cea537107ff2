"""An output folder's record of which input each file in it came from."""

import contextlib
import json
import os
from pathlib import Path, PurePath
from typing import NamedTuple

from antiphon import InvalidInput

INDEX_NAME = ".antiphon-transcripts"
_VERSION = 1
_FIELDS = ("transcript", "recording", "stamp", "model", "is_named")  # in a line, for any output


class IndexEntry(NamedTuple):
    output: str  # paths are relative to the folder, so it can move with its recordings
    recording: str
    stamp: str  # changes with the recording, and with the options that shape its output
    model: str = ""  # the fingerprint of the weights that made it; empty if that was not recorded
    is_named: bool = False  # whether `--output` named the file, and so may name it for another


def identify(name: str, real_folder: Path) -> str:
    """An input's path from a folder, however it was written."""
    path = Path(name).parent.resolve() / Path(name).name
    with contextlib.suppress(ValueError):  # on another drive
        path = Path(os.path.relpath(path, real_folder))
    return path.as_posix()


class FolderIndex:
    """A line of JSON for each output. Runs only append, so several can share a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / INDEX_NAME
        self._real_folder = folder.resolve()
        # By the output's name, in lower case because some disks ignore case.
        self._entries: dict[str, IndexEntry] = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for line in self._file.read_bytes().splitlines():
                if entry := self._parse(line):
                    self._entries[entry.output.casefold()] = entry

    def entry(self, output: PurePath) -> IndexEntry | None:
        """What is known of an output, unless it has been deleted."""
        entry = self._entries.get(output.as_posix().casefold())
        return entry if entry and (self.folder / entry.output).exists() else None

    def identify(self, name: str) -> str:
        return identify(name, self._real_folder)

    def add(self, entry: IndexEntry) -> None:
        if self._entries.get(entry.output.casefold()) != entry:
            line = json.dumps({"version": _VERSION, **dict(zip(_FIELDS, entry, strict=True))})
            with self._file.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                is_cut = file.read(1) not in (b"", b"\n")  # as a full disk leaves the last line
                file.write(b"\n" * is_cut + f"{line}\n".encode())

    def _parse(self, line: bytes) -> IndexEntry | None:
        """None for a broken line. Its output then has no known owner, and is left alone."""
        try:
            fields = json.loads(line)
            if fields["version"] <= _VERSION:
                output, recording, stamp = (str(fields[key]) for key in _FIELDS[:3])
                optional = str(fields.get("model", "")), bool(fields.get("is_named"))
                return IndexEntry(output, recording, stamp, *optional)
        except (KeyError, TypeError, ValueError):
            return None
        raise InvalidInput(f"{self._file} was written by a newer Antiphon; upgrade to use it")
