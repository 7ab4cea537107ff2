"""Tells the services that share a device of each other's claims on its time.

Each keeps a small file in a folder of their user's. Where that cannot be had, as between
containers, a service sees its neighbours only as slower steps.
"""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import psutil
import torch

from antiphon_runtime.scheduling.budget import Claim, Neighbour
from antiphon_runtime.scheduling.turns import Turns


class Neighbours:
    def __init__(self, device: torch.device) -> None:
        identity: object = _cores() if device.type == "cpu" else device
        if device.type == "cuda":
            identity = getattr(torch.cuda.get_device_properties(device), "uuid", device)
        self._prefix = hashlib.sha256(str(identity).encode()).hexdigest()[:12]
        self._folder = _own_folder()
        self._own = f"{self._prefix}-{_name_of(os.getpid())}"
        self._written = 0  # characters

    def publish(self, own: Neighbour) -> None:
        """Overwrites the file, as ext4 waits for the disk when one is replaced or emptied."""
        if self._folder:
            text = json.dumps(asdict(own)).ljust(self._written)
            with contextlib.suppress(OSError):
                (path := self._folder / self._own).touch()
                with path.open("r+") as file:
                    self._written = file.write(text)

    def open_turns(self) -> Turns | None:
        if self._folder is None or sys.platform == "win32":
            return None
        return Turns(self._folder / f".{self._prefix}")

    def read(self) -> list[Neighbour]:
        """The others that are running. It removes the files of those that have ended."""
        found = []
        for path in self._folder.glob(f"{self._prefix}-*") if self._folder else ():
            if path.name == self._own:
                continue
            with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
                if path.name != f"{self._prefix}-{_name_of(int(path.name.split('-')[1]))}":
                    path.unlink()
                else:
                    values = json.loads(path.read_bytes())
                    claims = [Claim(**claim) for claim in values["claims"]]
                    found.append(Neighbour(**values | {"claims": claims}))
        return found


def share_of_cores(device: torch.device) -> float:
    """How much of the device this process's steps use."""
    return min(1, torch.get_num_threads() / len(_cores())) if device.type == "cpu" else 1


def _cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _name_of(pid: int) -> str:
    """A running process's number with its start, as numbers are reused."""
    with contextlib.suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return f"{pid}-{process.create_time():.0f}"
    return ""


def _own_folder() -> Path | None:
    user = os.getuid() if hasattr(os, "getuid") else 0
    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"antiphon-devices-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == user:
            return folder
    return None
