"""Files and folders that replace their target only once they are whole and on the disk."""

import contextlib
import io
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from antiphon.errors import InvalidInput


@contextlib.contextmanager
def atomic_file(target: Path, partial: Path | None = None) -> Iterator[IO[bytes]]:
    """A file that replaces the target, and takes its mode, if the block succeeds.

    A link is followed, and a device or a pipe is written to directly. A failed write raises
    `InvalidInput`. If `partial` is given, the file has that name until it is whole, and keeps it if
    the block fails.
    """
    with _writing(target):
        if is_stream(target):
            draft, file = None, _CheckedFile(target, target, "a")
        else:
            real = Path(os.path.realpath(target))
            draft = partial or real.with_name(f".{os.urandom(8).hex()}.part")
            file = _create_like(real, draft, target)
    try:
        with file:
            yield file
            if draft:
                with _writing(target):
                    os.fsync(file.fileno())
        if draft:
            with _writing(target):
                draft.replace(real)
    finally:
        with contextlib.suppress(FileNotFoundError):
            if draft and not (partial and draft.stat().st_size):
                draft.unlink()


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """A folder that becomes the target, which must be new or empty, if the block succeeds."""
    target = target.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InvalidInput(f"{target} exists already; name a new or empty folder")
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.part")
    try:
        draft.mkdir(parents=True)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def is_stream(path: Path) -> bool:
    """Whether a path is a device, a pipe or an open descriptor, none of which can be replaced."""
    is_descriptor = os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (path.exists() and not path.is_file())


def check_distinct(output: str | Path, *others: str | Path | int | None) -> None:
    """Refuses an output that is one of the other files, by any name. A number is a descriptor."""
    for other in others:
        if other is not None and _is_same_file(output, other):
            raise InvalidInput(
                f"writing {output} would overwrite a file that this run uses; give another name"
            )


def _is_same_file(first: str | Path, second: str | Path | int) -> bool:
    try:
        ours, theirs = (os.stat(file) for file in (first, second))  # noqa: PTH116
    except (OSError, ValueError):  # two outputs may both be new
        return not isinstance(second, int) and os.path.realpath(first) == os.path.realpath(second)
    return stat.S_ISREG(ours.st_mode) and os.path.samestat(ours, theirs)


class _CheckedFile(io.FileIO):
    """An unbuffered file, each of whose writes is whole or raises an error that names it."""

    def __init__(self, target: Path, path: Path, mode: str, permissions: int = 0o666) -> None:
        super().__init__(path, mode, opener=lambda name, flags: os.open(name, flags, permissions))
        self._target = target

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        with _writing(self._target):
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)


def _create_like(old: Path, draft: Path, target: Path) -> _CheckedFile:
    """A new file that nobody can read who cannot read the old one."""
    try:
        with old.open("r+b") as file:  # which refuses a file that is read-only
            status = os.fstat(file.fileno())
    except FileNotFoundError:
        return _CheckedFile(target, draft, "x")
    created = _CheckedFile(target, draft, "x", 0o600)
    for owner in (status.st_uid, -1):  # only root may give a file away
        with contextlib.suppress(AttributeError, OSError):
            os.chown(draft, owner, status.st_gid)
    with contextlib.suppress(PermissionError):  # on a disk that has no modes
        draft.chmod(stat.S_IMODE(status.st_mode))
    return created


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot write {target}: {error.strerror}") from error
