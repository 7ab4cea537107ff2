"""Reads a file or a pipe as UTF-8, or as its byte order mark says."""

import codecs
import io
import itertools
from collections.abc import Iterator
from functools import partial
from typing import IO

from antiphon.errors import InvalidInput

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(file: IO[bytes], name: str) -> Iterator[str]:
    """Yields what each read brings, with line ends as line feeds."""
    reads, start = iter(partial(file.read, 1 << 14), b""), b""
    while len(start) < 4 and (more := next(reads, None)):
        start += more
    marked = (encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    encoding = next(marked, "utf-8-sig")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    try:
        for data in itertools.chain([start], reads):
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise InvalidInput(f"{name} is not valid text; save it as UTF-8") from None
