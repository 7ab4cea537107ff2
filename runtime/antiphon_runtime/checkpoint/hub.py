"""Requests to the Hugging Face hub, each with a time limit, retries and a clear error."""

import logging
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from antiphon_runtime import exiting
from antiphon_runtime.checkpoint import xet
from antiphon_runtime.checkpoint.hub_errors import Failure, HubError
from antiphon_runtime.checkpoint.partial_files import (
    remove_abandoned_partial_files,
    remove_own_partial_files,
)

Result = TypeVar("Result")

_LONGEST_WAIT = 301  # seconds, whatever the hub asks; it counts requests in windows of 300
_REMEMBER_FOR = 20  # seconds after a failure in which the hub is not tried again

log = logging.getLogger(__name__)


# Seconds before each further try.
_WAITS = {Failure.OUTAGE: (0.5, 1, 2, 4, 8), Failure.OFFLINE: (0.5,)}


class HubClient:
    """One revision of one repository, on the hub and in the local cache."""

    def __init__(self, repository: str, revision: str | None) -> None:
        self._repository, self._revision = repository, revision
        self._folder = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
        # A start asks about a dozen files, and must not wait for a dead hub at each.
        self._last_failure: tuple[float, Exception] | None = None
        logging.getLogger(hub.__name__).handlers.clear()  # its lines go through our log instead

    def metadata(self, name: str) -> hub.HfFileMetadata:
        def ask() -> hub.HfFileMetadata:
            url = hub.hf_hub_url(self._repository, name, revision=self._revision)
            return hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)

        return self._request(f"download {name}", ask)

    def names(self) -> list[str]:
        return self._request(
            "list the files", lambda: hub.list_repo_files(self._repository, revision=self._revision)
        )

    def download(self, name: str) -> Path:
        size = self.metadata(name).size or 0
        if not self.cached(name):
            log.info("downloading %s of %s, %.1f MB", name, self._repository, size / 1e6)
        if not sys.stderr.isatty():
            disable_progress_bars()
        remove_abandoned_partial_files(self._folder)
        xet.limit_waits(constants.HF_HUB_DOWNLOAD_TIMEOUT)
        exiting.clean_ups.add(remove_own_partial_files)
        fetch = partial(hub.hf_hub_download, self._repository, name, revision=self._revision)
        return Path(self._request(f"download {name}", fetch))

    def cached(self, name: str) -> Path | None:
        path = hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        return Path(path) if isinstance(path, str) else None

    def cached_names(self) -> list[str]:
        commit = self._revision or "main"
        if (reference := self._folder / "refs" / commit).is_file():
            commit = reference.read_text().strip()
        snapshot = self._folder / "snapshots" / commit
        paths = (path for path in snapshot.rglob("*") if path.is_file())
        return sorted(path.relative_to(snapshot).as_posix() for path in paths)

    def _request(self, action: str, ask: Callable[[], Result]) -> Result:
        if self._last_failure and time.monotonic() < self._last_failure[0] + _REMEMBER_FOR:
            raise self._explain(action, self._last_failure[1])
        tries = 0
        while True:
            try:
                hub.get_session().timeout = constants.HF_HUB_ETAG_TIMEOUT  # else listing has none
                return ask()
            except Exception as caught:  # its HTTP library's errors come through too
                error = _origin(caught)
            waits = () if constants.HF_HUB_OFFLINE else _WAITS.get(_failure_of(error), ())
            if tries >= len(waits):
                self._last_failure = (time.monotonic(), error) if waits else None
                raise self._explain(action, error) from error
            wait = _retry_after(error, waits[tries])
            log.info("trying the hub again in %g s, after %s", wait, _reason(error))
            time.sleep(wait)
            tries += 1

    def _explain(self, action: str, error: Exception) -> HubError:
        name, reason = self._repository, _reason(error)
        failure = _failure_of(error)
        if isinstance(error, errors.GatedRepoError):
            message = (
                f"the hub repository {name} is gated: accept its terms at "
                f"https://huggingface.co/{name}, then set HF_TOKEN ({reason})"
            )
        elif failure is Failure.NO_REVISION:
            message = f"the hub repository {name} has no revision {self._revision} ({reason})"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            message = (
                f"{name} is not a folder, and was not found on the hub ({reason}); check the name, "
                "and set HF_TOKEN if the repository is private"
            )
        else:
            advice = {
                Failure.DENIED: "check HF_TOKEN and its permissions",
                Failure.OUTAGE: "try again later",
                Failure.STALLED: "check the network, set HF_HUB_DISABLE_XET=1 to use plain HTTP, "
                "raise HF_HUB_DOWNLOAD_TIMEOUT",
            }.get(failure, "check the name and the network")
            message = (
                f"cannot {action} of {name} from the hub ({reason}); {advice}, or give a local "
                "folder as the model"
            )
        return HubError(message, failure)


def _origin(error: Exception) -> Exception:
    """The hub's client reports many failures as a file that the cache lacks."""
    is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
    return error.__cause__ if is_wrapped and isinstance(error.__cause__, Exception) else error


def _failure_of(error: Exception) -> Failure:
    if isinstance(error, errors.RevisionNotFoundError):
        return Failure.NO_REVISION
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403):
            return Failure.DENIED
        if isinstance(error, errors.RepositoryNotFoundError):
            return Failure.NO_REPOSITORY
        if status == 404:  # a mirror does not say what is missing
            return Failure.NO_FILE
        return Failure.of_status(status)
    if diagnosis := xet.diagnose(error):
        return diagnosis[0]
    # By name, as the HTTP library differs between versions of the hub's client.
    is_network = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    is_offline = is_network or isinstance(error, errors.OfflineModeIsEnabled)
    return Failure.OFFLINE if is_offline else Failure.OTHER


def _reason(error: Exception) -> str:
    """The hub's own words, where it gave any."""
    if isinstance(error, errors.HfHubHTTPError):
        response = error.response
        said = error.server_message or response.headers.get("X-Error-Message")
        text = f"HTTP {response.status_code}: {said or response.reason_phrase}"
    elif diagnosis := xet.diagnose(error):
        text = diagnosis[1]
    else:
        text = str(error).strip() or type(error).__name__
    return " ".join(text.split())[:300]


def _retry_after(error: Exception, usual: float) -> float:
    """The longest wait that the answer asks for, in seconds, or else the usual one."""
    if not isinstance(error, errors.HfHubHTTPError):
        return usual
    headers = error.response.headers
    asked = [int(seconds)] if (seconds := headers.get("Retry-After", "")).isdecimal() else []
    # As in `"api";r=0;t=55`: no requests remain, for 55 whole seconds and part of another.
    for quota in headers.get("RateLimit", "").split(","):
        counts = {key: int(value) for key, value in re.findall(r";\s*([rt])=(\d+)", quota)}
        if counts.get("r") == 0 and "t" in counts:
            asked.append(counts["t"] + 1)
    return min(max(asked), _LONGEST_WAIT) if asked else usual
