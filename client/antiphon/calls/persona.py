"""A caller's voice and role, as PersonaPlex takes them."""

import asyncio
import contextlib
import math
import os
import warnings
from pathlib import Path

import numpy as np

from antiphon.audio.source import AudioSource
from antiphon.calls.codec_streams import encode_for
from antiphon.errors import InvalidInput
from antiphon.extras import import_extra
from antiphon.frames import FRAME_RATE, SAMPLE_RATE, Samples
from antiphon.options import checked_text
from antiphon.transport.replicas import Connector
from antiphon.v1 import lm_pb2
from antiphon.voices import names_a_file

_LOUDNESS = -24  # LUFS, as the model was trained
_SHORTEST_RECORDING = 0.4  # seconds, which is one block of the loudness meter
_LONGEST_PROMPT = 40_000  # bytes; it shares a message with the recording


class Persona:
    """A session's voice and prompt, on their way to becoming a `Persona` message."""

    def __init__(self, voice: str | os.PathLike[str] | None, prompt: str | None) -> None:
        self._message = lm_pb2.Persona(
            prompt=checked_text("prompt", "" if prompt is None else prompt)
        )
        if self._message.ByteSize() > _LONGEST_PROMPT:
            raise InvalidInput(f"the prompt is too long: it may have {_LONGEST_PROMPT:,} bytes")
        self._voice = voice
        self._recording: Path | None = None
        if voice is not None and names_a_file(voice):
            self._recording = Path(voice)
        elif voice is not None:
            self._message.voice_name = checked_text("voice", str(voice))

    async def message(
        self, lm: lm_pb2.LmServiceGetInfoResponse, codec: Connector, call_id: str
    ) -> lm_pb2.Persona:
        """The message. A recording is encoded for the first call, and kept for the later ones."""
        if self._recording and not names_a_file(self._voice, lm.personas.voices):
            return lm_pb2.Persona(voice_name=str(self._voice), prompt=self._message.prompt)
        if self._recording and not self._message.HasField("recording"):
            if not lm.HasField("personas"):
                raise InvalidInput(f"{lm.model} takes no voice or prompt; PersonaPlex does")
            longest = lm.personas.max_length / FRAME_RATE
            samples = await read_recording(self._recording, longest + 1)
            if len(samples) > longest * SAMPLE_RATE:
                raise InvalidInput(f"{self._recording} is too long: a voice may last {longest:g} s")
            samples = await asyncio.to_thread(_at_training_loudness, samples, self._recording)
            frames = await encode_for(lm, codec, samples, call_id)
            self._message.recording.codes[:] = [code for frame in frames for code in frame.codes]
        return self._message


async def read_recording(path: Path, max_seconds: float) -> Samples:
    source, frames = AudioSource(path, None, "pcm16"), []
    async with contextlib.aclosing(source.frames()) as reading:
        async for frame in reading:
            frames.append(frame)
            if len(frames) >= max_seconds * FRAME_RATE:
                break
    return np.concatenate(frames)[: round(min(source.seconds, max_seconds) * SAMPLE_RATE)]


def _at_training_loudness(samples: Samples, path: Path) -> Samples:
    pyloudnorm = import_extra("pyloudnorm", "a recording as PersonaPlex's voice")
    if len(samples) < _SHORTEST_RECORDING * SAMPLE_RATE:
        raise InvalidInput(f"{path} is too short for a voice; give a few seconds of speech")
    with warnings.catch_warnings(action="ignore"):
        loudness = pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness(samples)
    if not math.isfinite(loudness):
        raise InvalidInput(f"{path} is silent; give a few seconds of speech as the voice")
    scaled: Samples = samples * np.float32(10 ** ((_LOUDNESS - loudness) / 20))
    return scaled
