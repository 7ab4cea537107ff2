"""A data set as a Parquet file. `docs/training-data.md` describes it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from antiphon import InvalidInput
from antiphon_cli.batch.journal import Row

_FORMAT, _VERSION = "antiphon.dataset", 1
_ORIGINS = b"antiphon.rows"  # for each row, the digests by which a later run knows its recording
_GROUP_VALUES, _GROUP_ROWS = 1 << 21, 1024  # after which a row group ends


def write_set(
    file: IO[bytes], rows: Iterable[tuple[Row, NDArray[Any]]], dtype: type, about: Mapping[str, str]
) -> None:
    """Each row comes with its codes [channels, frames, codebooks]."""
    codes_type = pa.list_(pa.list_(pa.list_(pa.from_numpy_dtype(dtype))))
    columns = {"path": pa.string(), "seconds": pa.float64(), "codes": codes_type}
    schema = pa.schema(columns, {"format": _FORMAT, "version": str(_VERSION), **about})
    origins = []
    with pq.ParquetWriter(file, schema) as writer:
        for group in _groups(rows):
            origins += [f"{row.recording} {row.stamp}" for row, _ in group]
            paths, seconds = ([row[column] for row, _ in group] for column in range(2))
            writer.write_table(
                pa.table([paths, seconds, _nested([c for _, c in group])], schema=schema)
            )
        writer.add_key_value_metadata({_ORIGINS: json.dumps(origins)})


def read_set(path: Path) -> Iterator[tuple[Row, NDArray[Any], dict[str, str]]]:
    """Each row and its codes, with what the file says of them all."""
    try:
        with path.open("rb") as source, pq.ParquetFile(source) as file:
            about = {k.decode(): v.decode() for k, v in file.schema_arrow.metadata.items()}
            if int(about["version"]) > _VERSION:
                raise InvalidInput(f"{path} was written by a newer Antiphon; upgrade to add to it")
            origins = iter(json.loads(file.metadata.metadata[_ORIGINS]))
            for group in map(file.read_row_group, range(file.num_row_groups)):
                for name, seconds, codes in zip(*group.columns, strict=True):
                    frames = codes.values.flatten()
                    shape = (len(codes), len(frames) // len(codes), -1)
                    row = Row(name.as_py(), seconds.as_py(), *next(origins).split())
                    yield row, frames.flatten().to_numpy().reshape(shape), about
    except InvalidInput:
        raise
    except (AttributeError, KeyError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(f"{path} is damaged, or is not from `antiphon encode`") from error


def _groups(rows: Iterable[tuple[Row, NDArray[Any]]]) -> Iterator[list[tuple[Row, NDArray[Any]]]]:
    group, values = [], 0
    for row in rows:
        group.append(row)
        if (values := values + row[1].size) >= _GROUP_VALUES or len(group) == _GROUP_ROWS:
            yield group
            group, values = [], 0
    if group:
        yield group


def _nested(recordings: list[NDArray[Any]]) -> Any:
    """The column of codes, built from its innermost lists outwards."""
    column = pa.array(np.concatenate([codes.ravel() for codes in recordings]))
    for axis in (2, 1, 0):
        lengths = [np.full(math.prod(c.shape[:axis]), c.shape[axis]) for c in recordings]
        offsets = np.concatenate([[0], *lengths]).cumsum().astype(np.int32)
        column = pa.ListArray.from_arrays(offsets, column)
    return column
