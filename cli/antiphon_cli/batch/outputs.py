"""Where each input's result goes."""

import contextlib
import io
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from antiphon import InvalidInput
from antiphon.atomic_files import atomic_file, is_stream
from antiphon.printable import printable
from antiphon_cli.batch.index import FolderIndex, IndexEntry
from antiphon_cli.batch.inputs import Input
from antiphon_cli.batch.names import holds_anything, name_outputs
from antiphon_cli.io.inputs import is_live
from antiphon_cli.io.outputs import check_output
from antiphon_cli.io.terminal import report_warning


@dataclass(frozen=True)
class Output:
    """The file for one input's result, and its line in the folder's index if it has one."""

    path: Path
    index: FolderIndex | None = None
    entry: IndexEntry | None = None  # to add once it is written
    earlier: IndexEntry | None = None  # of the file that is there now

    def is_finished(self, model: str) -> bool:
        """Whether the same recording was written to it, with the same options and model."""
        entry, earlier = self.entry, self.earlier
        if not (entry and entry.stamp and earlier and earlier[:3] == entry[:3]):
            return False
        # An entry that names no model may be of a write that failed, and left the file empty.
        return earlier.model == model if earlier.model else holds_anything(self.path)

    @contextlib.contextmanager
    def open(self, model: str, partial: Path | None = None) -> Iterator[IO[bytes]]:
        """A file that becomes the output if the block succeeds. See `atomic_file`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(self.path, partial) as file:
            yield file
            is_new = self.entry and not (self.earlier or self.entry.is_named)
            if is_new and holds_anything(self.path):
                raise InvalidInput(f"another run has just written {self.path}; run this one again")
        if self.index and self.entry:
            self.index.add(self.entry._replace(model=model))


@dataclass(frozen=True)
class Kind:
    """What a command writes."""

    noun: str  # for messages
    suffix: str
    all_suffixes: Collection[str]  # that it could write
    indexes_one_file: bool = True  # whether a file that `--output` names starts an index


def names_a_folder(output: str) -> bool:
    return output.endswith(os.sep) or Path(output).is_dir()


def plan_outputs(
    inputs: list[Input], output: str | None, kind: Kind, is_batch: bool, options: str
) -> Sequence[tuple[Input, Output | None]]:
    """Each input with its file, or None for standard output. `options` go in the index."""
    if not output:
        return [(one, None) for one in inputs]
    target = Path(output)
    if not (is_batch or names_a_folder(output)):
        if target.suffix.lower() != kind.suffix:
            options += f" {kind.suffix}"
        return [(one, _named_file(one, target, kind, options)) for one in inputs]
    if not target.is_dir() and target.suffix.lower() in kind.all_suffixes:
        raise InvalidInput(f"with a folder or several inputs --output is a folder, not {target}")
    target.mkdir(parents=True, exist_ok=True)
    return list(_in_folder(inputs, FolderIndex(target), kind.suffix, options))


def _named_file(one: Input, target: Path, kind: Kind, options: str) -> Output:
    """The index is that of the folder which lists the file, or else of the one that holds it."""
    if not target.parent.is_dir():
        raise InvalidInput(f"cannot write {target}: there is no folder {target.parent}")
    if is_stream(target):
        return Output(target)
    check_output(target, one.name)
    real = target.resolve()
    indexes = [(FolderIndex(folder), real.relative_to(folder)) for folder in real.parents]
    index, name = next(((i, name) for i, name in indexes if i.entry(name)), indexes[0])
    earlier, recording = index.entry(name), index.identify(one.name)
    if not (earlier or kind.indexes_one_file):
        return Output(target)
    is_named = not earlier or earlier.is_named
    if earlier and not is_named and earlier.recording != recording:
        raise InvalidInput(
            f"{target} is the {kind.noun} of {os.path.normpath(index.folder / earlier.recording)}; "
            "delete it, or name another file"
        )
    entry = IndexEntry(name.as_posix(), recording, stamp_of(one, options), is_named=is_named)
    return Output(target, index, entry, earlier)


def _in_folder(
    inputs: list[Input], index: FolderIndex, suffix: str, options: str
) -> Iterator[tuple[Input, Output]]:
    # A recording that is named twice is taken once.
    deepest_last = sorted(inputs, key=lambda one: (len(one.place.parts), one.place))
    distinct = {index.identify(one.name): one for one in deepest_last}
    names = name_outputs(list(distinct.values()), index, suffix)
    for one in dict.fromkeys(one for one in inputs if one in names):
        name, usual = names[one], one.place.with_suffix(suffix)
        path, earlier = index.folder / name, index.entry(name)
        if not earlier and name != usual and (index.folder / usual).exists():
            report_warning(f"{index.folder / usual} is taken, so {one.name} goes to {path}")
        entry = IndexEntry(name.as_posix(), index.identify(one.name), stamp_of(one, options))
        yield one, Output(path, index, entry, earlier)


def stamp_of(one: Input, options: str) -> str:
    """Empty for live audio, which is never the same twice."""
    with contextlib.suppress(OSError, ValueError):
        if not is_live(one.name):
            status = Path(one.name).stat()
            return f"{status.st_size} {status.st_mtime_ns} {options}"
    return ""


class StandardOutput:
    """Prints whole transcripts in the order of their inputs, whichever finishes first."""

    def __init__(self, headings: list[str] | None) -> None:
        self._headings = headings
        self._waiting: dict[int, str] = {}  # for their turn, by the number of their input
        self._next = 0

    @contextlib.contextmanager
    def open(self, index: int) -> Iterator[IO[str]]:
        """A file for an input's transcript, which is printed only if the block succeeds."""
        yield (out := io.StringIO())
        heading = printable(f"==> {self._headings[index]} <==\n") if self._headings else ""
        self._waiting[index] = heading + out.getvalue()

    def finish(self, index: int) -> None:
        """Marks an input as done or failed, and prints the transcripts whose turn has come."""
        self._waiting.setdefault(index, "")
        while self._next in self._waiting:
            print(self._waiting.pop(self._next), end="", flush=True)
            self._next += 1
