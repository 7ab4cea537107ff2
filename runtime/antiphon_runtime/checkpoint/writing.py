"""Writes a safetensors file one tensor at a time. The library needs them all in memory at once."""

import json
import math
from collections.abc import Container
from pathlib import Path
from typing import TypeAlias

import torch

from antiphon_runtime.checkpoint.containers import FORMAT, FORMAT_VERSION, TYPE_NAMES
from antiphon_runtime.checkpoint.weights import TensorSource, reading
from antiphon_runtime.kernels.quantization import quantize_rows

Entries: TypeAlias = dict[str, tuple[tuple[int, ...], torch.dtype]]


def write_tensors(
    path: Path, source: TensorSource, dtype: torch.dtype, as_int8: Container[str] = ()
) -> None:
    """Writes every tensor as `dtype`, or as int8 if it is named in `as_int8`.

    An int8 tensor is followed by each row's largest magnitude, as in Kyutai's q8 files.
    """
    entries: Entries = {}
    for name, shape in source.shapes.items():
        entries[name] = shape, torch.int8 if name in as_int8 else dtype
        if name in as_int8:
            entries[f"{name}_scb"] = shape[:1], torch.float32
    metadata = {"format": "pt", FORMAT: str(FORMAT_VERSION)}
    with path.open("wb") as file, reading(source, "Writing") as read:
        file.write(safetensors_header(entries, __metadata__=metadata))
        for name in source.shapes:
            if name in as_int8:
                integers, scales = quantize_rows(read(name))
                file.writelines([integers.numpy().data, (scales * 127).numpy().data])
            else:
                file.write(read(name).to(dtype).contiguous().view(torch.uint8).numpy().data)


def safetensors_header(entries: Entries, **header: object) -> bytes:
    """All that precedes the data of these tensors, byte for byte as the library writes it."""
    end = 0
    for name, (shape, dtype) in entries.items():
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": TYPE_NAMES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
