"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import Any

from antiphon.errors import StartupError
from antiphon.suggestions import did_you_mean
from antiphon_runtime.checkpoint.hub_errors import Failure, HubError
from antiphon_runtime.settings import BUILT_IN_MODELS, DEFAULT_MODEL

# These win over a folder of the same name, which must be written as ./demo.
_BUILT_IN_NAMES = sorted(path.name for path in BUILT_IN_MODELS.iterdir() if path.is_dir())
_WELL_KNOWN = (
    DEFAULT_MODEL, "kyutai/stt-1b-en_fr", "kyutai/stt-2.6b-en", "kyutai/tts-1.6b-en_fr",
    "kyutai/pocket-tts", "kyutai/hibiki-1b-pytorch-bf16", "nvidia/personaplex-7b-v1",
)  # fmt: skip
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
HUB_FILE = re.compile(r"hf://(?P<repository>[^/]+/[^/]+)/(?P<name>[^@]+)(?:@(?P<revision>.*))?")
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class File:
    """A checkpoint's file. Only `fetch` downloads it, so a service gets only what it uses."""

    repository: "Repository"
    name: str

    def __str__(self) -> str:
        return f"{self.name} of {self.repository.name}"

    def exists(self) -> bool:
        return self.repository.has(self.name)

    def fetch(self) -> Path:
        if path := self.repository.find(self.name):
            return path
        raise StartupError(
            f"{self.repository.name} has no file {self.name}; is it a complete checkpoint?"
        )

    def is_local(self) -> bool:
        return self.repository.local(self.name) is not None

    def sha256(self) -> str:
        """The digest, without a download. Empty if it cannot be known."""
        path = self.repository.local(self.name)
        return file_sha256(path) if path else self.repository.recorded_sha256(self.name)

    def sibling(self, name: str) -> "File":
        return File(self.repository, str(PurePosixPath(self.name).parent / name))


class Repository(ABC):
    """Where a checkpoint's files are: a local folder, or a repository on the hub."""

    name: str

    @staticmethod
    def open(model: str, revision: str | None = None) -> "Repository":
        path = BUILT_IN_MODELS / model if model in _BUILT_IN_NAMES else Path(model).expanduser()
        if model and path.is_dir():
            if revision:
                raise StartupError(f"--revision is for a hub id, but {model} is a folder")
            return Folder(path)
        if _HUB_ID.fullmatch(model):
            return HubRepository(model, revision)
        meant = did_you_mean(model, [*_BUILT_IN_NAMES, *_WELL_KNOWN])
        raise StartupError(
            f"the model {model!r} is neither a folder nor a hub id like owner/name{meant}"
        )

    def file(self, name: str) -> File:
        """One of this repository's files, or another's: `hf://owner/repo/file[@revision]`."""
        if elsewhere := HUB_FILE.fullmatch(name):
            repository = HubRepository(elsewhere["repository"], elsewhere["revision"] or None)
            return File(repository, elsewhere["name"])
        return File(self, name)

    def given(self, name: str) -> File:
        """The file that a flag names. Unlike a configuration, a flag may give any local path."""
        path = Path(name).expanduser()
        is_local = path.is_file() or path.is_absolute()
        return File(Folder(path.parent), path.name) if is_local else self.file(name)

    def has(self, name: str) -> bool:
        return self.local(name) is not None

    @abstractmethod
    def names(self, folder: str = ".") -> list[str]:
        """The files that are not hidden, at least those in `folder` and one level below it."""

    @abstractmethod
    def local(self, name: str) -> Path | None:
        """The file's path if it needs no download."""

    def find(self, name: str) -> Path | None:
        """The file's path, after any download, or None if there is no such file."""
        return self.local(name)

    def recorded_sha256(self, name: str) -> str:
        return ""


class Folder(Repository):
    def __init__(self, path: Path) -> None:
        self.name = path.resolve().name
        self._path = path

    def names(self, folder: str = ".") -> list[str]:
        # No deeper than a checkpoint goes, as the folder might be someone's home.
        patterns = ("*", "*/*", "voices/**/*")
        paths = (path for pattern in patterns for path in (self._path / folder).glob(pattern))
        names = {path.relative_to(self._path).as_posix() for path in paths if path.is_file()}
        return sorted(filterfalse(is_hidden, names))

    def local(self, name: str) -> Path | None:
        path = self._path / name
        return path if path.is_file() else None


class HubRepository(Repository):
    """A repository on the hub. When the hub fails or refuses, the local cache answers for it."""

    def __init__(self, repo_id: str, revision: str | None = None) -> None:
        from antiphon_runtime.checkpoint.hub import HubClient  # slow, and of no use for a folder

        self.name = repo_id
        self._hub = HubClient(repo_id, revision)
        self._is_commit = bool(_COMMIT.fullmatch(revision or ""))  # whose files never change

    def check(self, name: str) -> None:
        """Raises a `HubError` unless the file is cached, or can be downloaded."""
        try:
            if not (self._is_commit and self.local(name)):
                self._hub.metadata(name)
        except HubError as error:
            if _is_final(error) or not self.local(name):
                raise

    def has(self, name: str) -> bool:
        try:
            self.check(name)
        except HubError as error:
            is_answered = not _is_final(error) and self._hub.cached_names()
            if error.failure is Failure.NO_FILE or is_answered:
                return False
            raise
        return True

    def names(self, folder: str = ".") -> list[str]:
        try:
            names = self._hub.names()
        except HubError as error:  # a mirror may serve files, and list none
            names = self._hub.cached_names()
            if error.failure is Failure.OUTAGE and not names:
                raise
        return list(filterfalse(is_hidden, names))

    def local(self, name: str) -> Path | None:
        return self._hub.cached(name)

    def find(self, name: str) -> Path | None:
        if self._is_commit and (path := self.local(name)):
            return path
        try:
            return self._hub.download(name)
        except HubError as error:
            if error.failure is Failure.NO_FILE:
                return None
            if _is_final(error) or not (path := self.local(name)):
                raise
            return path

    def recorded_sha256(self, name: str) -> str:
        try:
            tag = self._hub.metadata(name).etag or ""
        except HubError:  # the client falls back on the file's name
            return ""
        return tag if re.fullmatch("[0-9a-f]{64}", tag) else ""  # small files have a git hash


def _is_final(error: HubError) -> bool:
    """Whether the hub has said that there is no such thing, which no cache overrules."""
    return error.failure in (Failure.NO_FILE, Failure.NO_REVISION)


def is_hidden(name: str) -> bool:
    """Whether a path is one that file managers hide, such as the `._NAME` that macOS adds."""
    return any(part.startswith(".") for part in PurePosixPath(name).parts)


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())  # from bytes, so that a BOM or UTF-16 is understood
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot read {path} as JSON: {error}") from error
    if not isinstance(values, dict):
        raise StartupError(f"{path} must hold a JSON object")
    return values
