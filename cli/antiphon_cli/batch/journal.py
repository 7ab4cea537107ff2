"""The rows of a data set that is being made. Unlike a Parquet file's, they outlast a crash."""

import contextlib
import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon import Error, InvalidInput

_HEAD = struct.Struct("<4sIQI")  # the mark, the sizes of the fields and the codes, and their CRC
_MARK = b"ant1"  # which has the format's version


class Row(NamedTuple):
    path: str  # as the data set has it
    seconds: float
    recording: str  # a digest of where that is
    stamp: str  # a digest that changes with the recording, the options and the codec
    offset: int = 0  # in the journal


class Journal:
    """Rows are only appended. One that a crash left unfinished is dropped, and so made again."""

    def __init__(self, path: Path) -> None:
        self.rows: dict[str, Row] = {}  # the latest for each recording
        self._path = path
        self._file = path.open("a+b")
        self._end = 0
        while found := self._read(self._end):
            self.rows[found[0].recording], self._end = found[0], self._file.tell()
        self._file.truncate(self._end)

    def add(self, row: Row, codes: NDArray[Any]) -> None:
        fields = json.dumps([*row[:4], codes.dtype.str, codes.shape]).encode()
        body = fields + codes.tobytes()
        record = _HEAD.pack(_MARK, len(fields), codes.nbytes, zlib.crc32(body)) + body
        try:
            self._file.write(record)
            self._file.flush()
        except OSError as error:
            raise Error(f"cannot write {self._path}: {error.strerror}") from error
        self.rows[row.recording], self._end = (
            row._replace(offset=self._end),
            self._end + len(record),
        )

    def codes_of(self, row: Row) -> NDArray[Any]:
        if not (found := self._read(row.offset)):
            raise InvalidInput(f"{self._path} has been damaged; run this again")
        return found[1]

    def close(self) -> None:
        with contextlib.suppress(OSError):  # which `add` has reported
            self._file.close()

    def _read(self, offset: int) -> tuple[Row, NDArray[Any]] | None:
        self._file.seek(offset)
        if len(head := self._file.read(_HEAD.size)) < _HEAD.size:
            return None
        mark, fields_size, codes_size, crc = _HEAD.unpack(head)
        if mark != _MARK or fields_size + codes_size > os.fstat(self._file.fileno()).st_size:
            return None
        if zlib.crc32(body := self._file.read(fields_size + codes_size)) != crc:
            return None
        path, seconds, recording, stamp, dtype, shape = json.loads(body[:fields_size])
        codes = np.frombuffer(body, dtype, offset=fields_size).reshape(shape)
        return Row(path, seconds, recording, stamp, offset), codes
