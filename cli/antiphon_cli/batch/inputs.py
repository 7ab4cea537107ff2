"""Finds the files that a command's arguments stand for."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from antiphon import InvalidInput
from antiphon.audio.files import AudioFile
from antiphon.transcription.formats import BY_SUFFIX
from antiphon_cli.io.inputs import STANDARD_STREAM, is_live

# In a folder, a file with such a name is a recording even if it cannot be read, which is an error.
_USUAL_SUFFIXES = {
    ".3gp", ".aac", ".aif", ".aiff", ".amr", ".avi", ".caf", ".flac", ".flv", ".m4a", ".m4b",
    ".mka", ".mkv", ".mov", ".mp3", ".mp4", ".mpg", ".oga", ".ogg", ".opus", ".wav", ".webm",
    ".wma", ".wmv",
}  # fmt: skip
_OUTPUT_SUFFIXES = {*BY_SUFFIX, ".codes", ".npy", ".parquet"}


@dataclass(frozen=True)
class Input:
    name: str  # a path, `-` or `mic`
    place: PurePath  # where it belongs in an output folder


def is_folder(argument: str) -> bool:
    return not is_live(argument) and os.path.isdir(argument)  # noqa: PTH112


def find_inputs(
    arguments: list[str],
    is_wanted: Callable[[Path], bool],
    on_error: Callable[[str, Exception], None],
    what: str = "recordings",
) -> list[Input]:
    """Each file, and those that are wanted in each folder. A folder among others keeps its name."""
    inputs = []
    for argument in arguments:
        path = Path(argument)
        if not is_folder(argument):
            place = "stdin" if argument == STANDARD_STREAM else path.name or "audio"
            inputs.append(Input(argument, PurePath(place)))
            continue
        top = Path(os.path.abspath(path)).name if len(arguments) > 1 else ""  # noqa: PTH100
        found = [file for file in _walk(path, on_error) if is_wanted(file)]
        if not found:
            on_error(argument, InvalidInput(f"there are no {what} in {argument}"))
        inputs += [Input(_as_name(file), top / file.relative_to(path)) for file in found]
    return inputs


def _walk(folder: Path, on_error: Callable[[str, Exception], None]) -> Iterator[Path]:
    """The files in a folder and below, in order. It skips hidden ones, and links to folders."""
    for parent, folders, files in os.walk(folder, onerror=lambda e: on_error(e.filename, e)):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def is_recording(file: Path, is_raw: bool = False) -> bool:
    suffix = file.suffix.lower()
    if suffix in _OUTPUT_SUFFIXES or (file.exists() and not file.is_file()):
        return False
    if is_raw or suffix in _USUAL_SUFFIXES:
        return True
    try:
        AudioFile(file).close()
    except InvalidInput:
        return False
    return True


def _as_name(file: Path) -> str:
    """The path, written so that it cannot be taken for the microphone or standard input."""
    return os.path.join(os.curdir, file) if is_live(str(file)) else str(file)  # noqa: PTH118
