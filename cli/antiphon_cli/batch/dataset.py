"""A data set in the making: which recordings it has already, and its Parquet file at the end."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from antiphon import InvalidInput
from antiphon.atomic_files import atomic_file
from antiphon.calls.codec_jobs import Encoded
from antiphon.transport.identity import is_same_codec
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_cli.batch.index import identify
from antiphon_cli.batch.inputs import Input
from antiphon_cli.batch.journal import Journal, Row
from antiphon_cli.batch.names import holds_anything
from antiphon_cli.batch.outputs import stamp_of
from antiphon_cli.batch.parquet import read_set, write_set
from antiphon_cli.io.code_file import codec_in, describe_codec, smallest_type


@dataclass(frozen=True, slots=True)
class Place:
    """One recording's row."""

    dataset: "Dataset"
    path: str
    recording: str  # a digest of where it is
    file_stamp: str  # empty for live audio

    def is_finished(self, model: str) -> bool:
        return self.dataset.row_of(self) is not None


class Dataset:
    """Rows go to a journal as they are made, and a run that is cut short goes on from that."""

    def __init__(self, path: Path, inputs: list[Input], options: str) -> None:
        if not path.parent.is_dir():
            raise InvalidInput(f"cannot write {path}: there is no folder {path.parent}")
        self._path, self._options = path, options
        folder = path.resolve().parent
        distinct = {_digest(identify(one.name, folder)): one for one in inputs}
        rivals = Counter(one.place for one in distinct.values())
        self.plan: list[tuple[Input, Place]] = []
        for recording, one in distinct.items():
            name = _text(one.name if rivals[one.place] > 1 else one.place.as_posix())
            self.plan.append((one, Place(self, name, recording, stamp_of(one, ""))))
        self._others: list[Row] = []  # of the old file, whose recordings this run was not given
        self._moved: dict[tuple[str, str], Row] = {}  # by their path and their stamp

    @contextlib.contextmanager
    def writing(self, codec: CodecIdentity, codebooks: int, adds: bool) -> Iterator[None]:
        """Writes the file if the block succeeds. If it `adds`, the rows of an old one are kept."""
        self._codec, real = codec, self._path.resolve()
        self._about = {"codebooks": str(codebooks), "options": self._options}
        self._maker = f"{codec.weights_sha256 or codec.sha256} {self._about}"
        partial = real.with_name(f".{real.name}.partial")
        with _locked(real), contextlib.closing(Journal(partial)) as self._journal:
            if adds and holds_anything(real):
                self._take_old_rows()
            yield
            found = ((place, self.row_of(place)) for _, place in self.plan)
            rows = [row._replace(path=at.path, recording=at.recording) for at, row in found if row]
            if rows or self._others:
                with atomic_file(self._path) as file:
                    whole = ((row, self._journal.codes_of(row)) for row in [*self._others, *rows])
                    write_set(
                        file, whole, smallest_type(codec), describe_codec(codec) | self._about
                    )
            self.rows = len(rows) + len(self._others)
            partial.unlink()

    def add(self, place: Place, encoded: Encoded) -> None:
        stamp = self._stamp(place) if place.file_stamp else "live"
        row = Row(place.path, encoded.seconds, place.recording, stamp)
        self._journal.add(row, encoded.codes.astype(smallest_type(self._codec)))
        if not place.file_stamp:
            self._moved[place.path, self._stamp(place)] = self._journal.rows[place.recording]

    def row_of(self, place: Place) -> Row | None:
        """The row that is right for a recording as it is now, even if its folder has moved."""
        row, stamp = self._journal.rows.get(place.recording), self._stamp(place)
        return row if row and row.stamp == stamp else self._moved.get((place.path, stamp))

    def _stamp(self, place: Place) -> str:
        return _digest(f"{place.file_stamp} {self._maker}")

    def _take_old_rows(self) -> None:
        places = {place.recording: place for _, place in self.plan}
        by_path = {place.path: place for place in places.values()}
        for row, codes, about in read_set(self._path):
            if self._about.items() - about.items() or not is_same_codec(
                codec_in(about), self._codec
            ):
                raise InvalidInput(
                    f"{self._path} was made with another codec or other options; name another "
                    "file, or leave out --skip-finished to replace it"
                )
            if row.recording not in self._journal.rows:
                self._journal.add(row, codes)
            if row.recording in places:
                continue
            kept = self._journal.rows[row.recording]
            if not (rival := by_path.get(row.path)):
                self._others.append(kept)
            elif self._stamp(rival) == kept.stamp:
                self._moved[row.path, kept.stamp] = kept
            else:
                raise InvalidInput(
                    f"{self._path} has another recording as {row.path}; give both folders in one "
                    "run, or name another file"
                )


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise InvalidInput(f"another run is writing {path}") from None
    with lock:
        yield


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()


def _text(path: str) -> str:
    """Parquet's strings are UTF-8, which a file's name need not be."""
    return path.encode(errors="backslashreplace").decode()
