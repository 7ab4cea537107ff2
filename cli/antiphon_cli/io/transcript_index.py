"""An output folder's record of which recording each transcript in it came from."""

import contextlib
import json
import os
from pathlib import Path, PurePath
from typing import NamedTuple

from antiphon import InvalidInput

INDEX_NAME = ".antiphon-transcripts"
_VERSION = 1


class IndexEntry(NamedTuple):
    transcript: str  # paths are relative to the folder, so it can move with its recordings
    recording: str
    stamp: str  # changes with the recording, and with the options that shape its transcript
    model: str = ""  # the fingerprint of the weights that made it; empty if that was not recorded
    is_named: bool = False  # whether `--output` named the file, and so may name it for another


class TranscriptIndex:
    """A line of JSON for each transcript. Runs only append, so several can share a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / INDEX_NAME
        self._real_folder = folder.resolve()
        # By the transcript's name, in lower case because some disks ignore case.
        self._entries: dict[str, IndexEntry] = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for line in self._file.read_bytes().splitlines():
                if entry := self._parse(line):
                    self._entries[entry.transcript.casefold()] = entry

    def entry(self, transcript: PurePath) -> IndexEntry | None:
        """What is known of a transcript, unless it has been deleted."""
        entry = self._entries.get(transcript.as_posix().casefold())
        return entry if entry and (self.folder / entry.transcript).exists() else None

    def identify(self, name: str) -> str:
        """A recording's path as the index has it, however it was written."""
        path = Path(name).parent.resolve() / Path(name).name
        with contextlib.suppress(ValueError):  # on another drive
            path = Path(os.path.relpath(path, self._real_folder))
        return path.as_posix()

    def add(self, entry: IndexEntry) -> None:
        if self._entries.get(entry.transcript.casefold()) != entry:
            line = json.dumps({"version": _VERSION, **entry._asdict()})
            with self._file.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                is_cut = file.read(1) not in (b"", b"\n")  # as a full disk leaves the last line
                file.write(b"\n" * is_cut + f"{line}\n".encode())

    def _parse(self, line: bytes) -> IndexEntry | None:
        """None for a broken line. Its transcript then has no known owner, and is left alone."""
        try:
            fields = json.loads(line)
            if fields["version"] <= _VERSION:
                transcript, recording, stamp = (str(fields[key]) for key in IndexEntry._fields[:3])
                optional = str(fields.get("model", "")), bool(fields.get("is_named"))
                return IndexEntry(transcript, recording, stamp, *optional)
        except (KeyError, TypeError, ValueError):
            return None
        raise InvalidInput(f"{self._file} was written by a newer Antiphon; upgrade to use it")
