"""`--record`: keeps each conversation as a two-channel WAV file and a transcript."""

import contextlib
import json
import logging
import os
import struct
import wave
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

import numpy as np

from antiphon import FRAME_RATE, SAMPLE_RATE, Chunk, StartupError, Turn, TurnEnd, Word
from antiphon.agents.call import AgentCall
from antiphon.audio.encoding import to_pcm16

_FORMAT = {"format": "antiphon.call", "version": 1}
_LONGEST_PAUSE = 1.5  # seconds within one turn of a model that has no turns

log = logging.getLogger(__name__)


def prepare_folder(folder: str) -> None:
    try:
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"cannot record calls in {folder}: {error.strerror}") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StartupError(f"cannot record calls in {folder}: it is not writable")


class CallRecording:
    """The caller is on the left, and the reply on the right. With no folder, it does nothing.

    The audio file is whole after every frame. If the disk fails, the call goes on unrecorded.
    """

    def __init__(self, folder: str | None, call_id: str, agent: AgentCall | None) -> None:
        self._agent = agent
        self._started, self._call_id = datetime.now(UTC), call_id
        # A caller may choose its call's id, so that alone would not be unique.
        name = f"{self._started:%Y%m%dT%H%M%SZ}-{call_id}-{os.urandom(3).hex()}"
        self._stem = Path(folder, name) if folder else None
        self._files = contextlib.ExitStack()
        self._audio: wave.Wave_write | None = None
        self._has_failed = False
        self._frames = 0
        self._turns: list[Turn] = []
        self._open: dict[str, int] = {}  # each side's last turn, until it is known to have ended

    def add(self, chunk: Chunk) -> None:
        if not self._stem or self._has_failed:
            return
        sides = np.zeros((len(chunk.audio), 2), np.float32)
        sides[: len(chunk.caller_audio), 0], sides[:, 1] = chunk.caller_audio, chunk.audio
        with self._writing():
            if not self._audio:
                file = self._files.enter_context(self._create(".wav"))
                self._audio = self._files.enter_context(wave.Wave_write(file))
                self._audio.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))
            self._audio.writeframes(to_pcm16(sides))
        shift, self._frames = (self._frames - chunk.index) / FRAME_RATE, self._frames + 1
        for event in chunk.heard:  # one socket may run several calls, each with its own clock
            if isinstance(event, Word):
                self._note("caller", f" {event.text}", event.start + shift, event.end + shift)
            elif isinstance(event, TurnEnd):
                self._open.pop("caller", None)
        if chunk.text:
            end = self._frames / FRAME_RATE
            self._note("agent", chunk.text, end - 1 / FRAME_RATE, end)

    def close(self) -> None:
        """Without an agent's transcript, it writes what the chunks have told."""
        if not self._audio:
            return
        by_start = sorted(self._turns, key=lambda turn: turn.start)
        turns = self._agent.transcript if self._agent else by_start
        head = _FORMAT | {"id": self._call_id, "started": self._started.isoformat()}
        body = {"turns": [asdict(replace(turn, text=turn.text.strip())) for turn in turns]}
        with self._writing(), self._files, self._create(".json") as file:
            file.write(json.dumps(head | body, indent=1).encode())

    def _note(self, side: Literal["caller", "agent"], text: str, start: float, end: float) -> None:
        place = self._open.get(side)
        if place is None or start - self._turns[place].end > _LONGEST_PAUSE:
            place = self._open[side] = len(self._turns)
            self._turns.append(Turn(side, "", round(start, 3), end))
        turn = self._turns[place]
        self._turns[place] = replace(turn, text=turn.text + text, end=round(end, 3))

    def _create(self, suffix: str) -> IO[bytes]:
        return open(
            f"{self._stem}{suffix}", "xb", opener=lambda name, flags: os.open(name, flags, 0o600)
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, struct.error) as error:  # the second is for the 4 GB that WAV can hold
            self._has_failed = True
            log.error("the call's recording is incomplete: %s", error)
