"""Callers' files, which are kept on disk until their request ends."""

import asyncio
import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path, PurePath

from aiohttp import web

from antiphon import Busy, InvalidInput
from antiphon.audio.containers import HEADERLESS
from antiphon.audio.files import AudioFile, lasts_longer_than
from antiphon.calls.tenant import current_tenant
from antiphon_gateway.errors import TooLarge
from antiphon_gateway.settings import GatewaySettings

_SHORT = 60  # seconds of audio, which are decoded in a moment
# Telephone audio has no header, so without a file name only its media type can say what it is.
_SUFFIXES = {
    **dict.fromkeys(["basic", "pcmu", "mulaw", "x-mulaw", "ulaw", "x-ulaw"], ".ulaw"),
    **dict.fromkeys(["pcma", "alaw", "x-alaw", "x-alaw-basic"], ".alaw"),
    "gsm": ".gsm",
    "x-gsm": ".gsm",
    "g722": ".g722",
    "g729": ".g729",
}

_measuring = asyncio.Lock()  # long files take turns, so that they use one core at most


class Upload(io.FileIO):
    """A temporary file. Its `name` is for messages, and has a suffix if the audio has no header."""

    def __init__(self, label: str, suffix: str) -> None:
        with tempfile.TemporaryFile() as unnamed:  # of which a killed process leaves nothing
            super().__init__(os.dup(unnamed.fileno()), "r+")
        self.name, self._suffix = label + suffix, suffix

    @contextlib.asynccontextmanager
    async def as_voice(self) -> AsyncIterator[Path]:
        """A copy with a path, as a session takes a voice. Errors do not show that path."""
        with tempfile.NamedTemporaryFile(suffix=self._suffix) as copy:
            await asyncio.to_thread(shutil.copyfileobj, self, copy)
            copy.flush()
            try:
                yield Path(copy.name)
            except InvalidInput as error:
                raise type(error)(str(error).replace(copy.name, self.name)) from None

    async def duration(self) -> float | None:
        """Seconds, if its header says."""

        def read() -> float | None:
            with AudioFile(self) as file:
                self.seek(0)
                return file.duration

        return await asyncio.to_thread(read)

    async def check_duration(self, most: float, track: int | None = None) -> None:
        """Refuses an upload of more than that many seconds, before it takes a slot."""
        if await lasts_longer_than(self, min(most, _SHORT), track):
            async with _measuring:
                if await lasts_longer_than(self, most, track):
                    raise TooLarge(f"the audio is too long: it may last {most:g} s")


class Uploads:
    """The uploads of the requests in progress, and the limit on their number."""

    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self._files: dict[Upload, str] = {}  # with the name of each one's key

    def new_file(self, label: str, name: str = "", media_type: str = "") -> Upload:
        """A file that is removed when the current task ends. `name` is the caller's for it."""
        most, team, teams = (
            self.settings.max_uploads,
            current_tenant.get().name,
            self._files.values(),
        )
        has_its_share = list(teams).count(team) >= most / len({team, *teams})
        if len(self._files) >= most and has_its_share:  # or one key could keep all others out
            raise Busy(f"{most} uploads are already in progress; try again later")
        task = asyncio.current_task()
        assert task is not None
        suffix = PurePath(name).suffix.lower()
        if suffix not in HEADERLESS:
            suffix = _SUFFIXES.get(media_type.removeprefix("audio/"), "")
        self._files[file := Upload(label, suffix)] = team
        task.add_done_callback(lambda _: self._close(file))
        return file

    def _close(self, file: Upload) -> None:
        del self._files[file]
        file.close()


UPLOADS = web.AppKey("uploads", Uploads)
