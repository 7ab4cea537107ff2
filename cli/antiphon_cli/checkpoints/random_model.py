"""Checkpoints of any published shape with seeded random weights, for benchmarks."""

from pathlib import Path
from pkgutil import resolve_name

from antiphon.atomic_files import atomic_folder
from antiphon.errors import InvalidInput
from antiphon_lm.families import FAMILIES


def kept_checkpoint(shape: str, parent: Path, *, codec_only: bool = False) -> Path:
    """The folder of a random checkpoint of this shape under `parent`, written on first use."""
    tables = (resolve_name(family.random_shapes) for family in FAMILIES if family.random_shapes)
    writers = {name: write for table in tables for name, write in table.items()}
    if shape not in writers:
        raise InvalidInput(f"unknown shape {shape!r}; choose one of {', '.join(sorted(writers))}")
    if not (folder := parent / (shape + "-codec" * codec_only)).exists():
        with atomic_folder(folder) as temporary:
            writers[shape](temporary, codec_only)
    return folder
