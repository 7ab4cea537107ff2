"""Turns a caller's voice and role into PersonaPlex's prompt."""

import numpy as np
import torch

from antiphon.errors import InvalidInput, StartupError
from antiphon.frames import Codes
from antiphon.suggestions import did_you_mean
from antiphon.v1 import lm_pb2
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.checkpoint.stored_voices import StoredVoice
from antiphon_lm.families.moshi.engine import Prompt
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.manifest import MOSHI_7B

# Mimi's codes for silence, and for the sine tone that stands for the caller during a prompt.
# They are the constants that the model was trained with, so they are not encoded at run time.
_SILENCE = [948, 243, 1178, 546, 1736, 1030, 1978, 2008]
_SINE = [430, 1268, 381, 1611, 1095, 1495, 56, 472]
_GAP_FRAMES = 6  # before and after the text
_TAG = "<system>"
_OWN_STREAMS = 1 + len(_SILENCE)


class Personas:
    """Checks a caller's persona, a voice and a role text, and builds its prompt."""

    def __init__(
        self, config: LmConfig, vocabulary: Vocabulary, voices: dict[str, StoredVoice]
    ) -> None:
        if list(config.delays) != MOSHI_7B["delays"] or config.codebook_size != MOSHI_7B["card"]:
            raise StartupError("PersonaPlex's prompts need the n_q, delays and card of Moshi 7B")
        self._config = config
        self._vocabulary = vocabulary
        self._voices = voices
        self._max_length = max(0, config.context - 2 * _GAP_FRAMES)  # so that it fits the window

    def describe(self) -> lm_pb2.Personas:
        return lm_pb2.Personas(voices=sorted(self._voices), max_length=self._max_length)

    def prompt(self, persona: lm_pb2.Persona) -> Prompt:
        name, embeddings = "", torch.zeros(0, self._config.temporal.dim)
        if persona.HasField("voice_name"):
            name = persona.voice_name
            if name not in self._voices:
                name = name.removesuffix(".pt")  # as NVIDIA's clients send it
            stored = self._stored(name)
            voice, embeddings = stored.frames, stored.embeddings
        else:
            voice = self._recorded(persona)
        tokens = self._role_tokens(persona.prompt)
        if len(voice) + len(tokens) > self._max_length:
            raise InvalidInput(
                f"the voice ({len(voice)} frames) and the prompt ({len(tokens)} tokens) are too "
                f"long: together they may have {self._max_length}"
            )
        role = self._quiet(len(tokens) + 2 * _GAP_FRAMES)
        role[_GAP_FRAMES:-_GAP_FRAMES, 0] = tokens
        frames = np.concatenate([voice, role])
        return Prompt(frames[:, :_OWN_STREAMS], frames[:, _OWN_STREAMS:], embeddings, name)

    def _stored(self, name: str) -> StoredVoice:
        if name not in self._voices:
            known = ", ".join(sorted(self._voices)) or "none"
            raise InvalidInput(
                f"unknown voice {name[:80]!r}{did_you_mean(name, self._voices)}; give a recording, "
                f"or a stored voice: {known}"
            )
        return self._voices[name]

    def _recorded(self, persona: lm_pb2.Persona) -> Codes:
        codes, size = np.array(persona.recording.codes, dtype=np.int64), self._config.codebook_size
        if persona.HasField("recording") and (
            not len(codes) or len(codes) % len(_SILENCE) or codes.min() < 0 or codes.max() >= size
        ):
            raise InvalidInput(
                f"a recording must be whole frames of {len(_SILENCE)} codes, from 0 to {size - 1}"
            )
        frames = self._quiet(len(codes) // len(_SILENCE))
        frames[:, 1:_OWN_STREAMS] = codes.reshape(-1, len(_SILENCE))
        return frames

    def _role_tokens(self, text: str) -> list[int]:
        if not (text := text.strip()):
            return []
        is_tagged = text.startswith(_TAG) and text.endswith(_TAG)
        return self._vocabulary.encode(text if is_tagged else f"{_TAG} {text} {_TAG}")

    def _quiet(self, frames: int) -> Codes:
        return np.tile([self._config.special_tokens.padding, *_SILENCE, *_SINE], (frames, 1))
