"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from antiphon.errors import StartupError

BUILT_IN_MODELS = Path(__file__).parent.parent / "models"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILE = re.compile(r"hf://([^/]+/[^/]+)/(.+)")


class Repository(ABC):
    """Files are fetched one by one, when asked for, so a service takes only its own half."""

    name: str

    @staticmethod
    def open(model: str) -> "Repository":
        # A folder of the user's with a built-in model's name is reached as ./demo.
        path = (
            BUILT_IN_MODELS / model if model in ("demo", "demo-stt") else Path(model).expanduser()
        )
        if model and path.is_dir():
            return Folder(path)
        if path.is_file():
            raise StartupError(f"{model} is a file; give the folder that holds the checkpoint")
        if _HUB_ID.fullmatch(model):
            return HubRepository(model)
        raise StartupError(f"the model {model!r} is neither a folder nor a hub id like owner/name")

    def fetch(self, name: str) -> Path:
        """The local path of a file, which may be named as `hf://owner/repo/file`."""
        repository, name = self._owner_of(name)
        if path := repository.find(name):
            return path
        raise StartupError(f"{repository.name} has no file {name}; is it a complete checkpoint?")

    def sha256(self, name: str) -> str:
        """A file's digest, without downloading it. Empty if it cannot be known."""
        repository, name = self._owner_of(name)
        return repository.find_sha256(name)

    def _owner_of(self, name: str) -> tuple["Repository", str]:
        elsewhere = _HUB_FILE.fullmatch(name)
        return (HubRepository(elsewhere[1]), elsewhere[2]) if elsewhere else (self, name)

    @abstractmethod
    def find(self, name: str) -> Path | None:
        """The local path of one of this repository's own files, or None if it has no such file."""

    @abstractmethod
    def find_sha256(self, name: str) -> str: ...


class Folder(Repository):
    def __init__(self, path: Path) -> None:
        self.name = path.resolve().name
        self._path = path

    def find(self, name: str) -> Path | None:
        path = self._path / name
        return path if path.is_file() else None

    def find_sha256(self, name: str) -> str:
        path = self.find(name)
        return file_sha256(path) if path else ""


class HubRepository(Repository):
    def __init__(self, repo_id: str) -> None:
        self.name = repo_id

    def find(self, name: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except hub_errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub client also lets its HTTP library's errors through
            if self._known_missing(name):
                return None
            raise StartupError(self._explain(name, error)) from error

    def find_sha256(self, name: str) -> str:
        cached = hub.try_to_load_from_cache(self.name, name)
        if isinstance(cached, str):
            return file_sha256(Path(cached))
        try:
            tag = hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name)).etag or ""
        except Exception:  # offline: the client falls back on the file's name
            return ""
        return tag if re.fullmatch("[0-9a-f]{64}", tag) else ""  # small files have a git hash

    def _known_missing(self, name: str) -> bool:
        """Whether the cache remembers that there is no such file, which matters when offline."""
        try:
            return hub.try_to_load_from_cache(self.name, name) is hub._CACHED_NO_EXIST
        except ValueError:  # not a valid id
            return False

    def _explain(self, name: str, error: Exception) -> str:
        if isinstance(error, hub_errors.GatedRepoError):
            return (
                f"the hub repository {self.name} is gated: accept its terms at "
                f"https://huggingface.co/{self.name}, then set HF_TOKEN"
            )
        if isinstance(error, hub_errors.RepositoryNotFoundError | hub_errors.HFValidationError):
            return (
                f"{self.name} is not a folder, and was not found on the hub; check the name, and "
                "set HF_TOKEN if the repository is private"
            )
        cause = " ".join(str(error.__cause__ or error).strip().splitlines()[:1])
        return (
            f"cannot download {name} of {self.name} from the hub ({cause}); check the name, the "
            "network and HF_TOKEN, or give a local folder as the model"
        )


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
