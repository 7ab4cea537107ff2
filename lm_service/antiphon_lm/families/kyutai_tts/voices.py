"""Kyutai TTS's voices: embeddings by name or by file, and the codes of recordings."""

import asyncio
import contextlib
import hashlib
import math
import re
import time
from pathlib import Path

import torch

from antiphon.calls import voice_file
from antiphon.errors import Busy, InvalidInput, Mismatch, StartupError, Unavailable
from antiphon.frames import Codes, frames_covering
from antiphon.suggestions import did_you_mean
from antiphon_lm.families.kyutai_tts.config import LONGEST_EMBEDDING, KyutaiConfig
from antiphon_lm.families.kyutai_tts.voice_blocks import Embedding
from antiphon_lm.speaking import load_voice
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.checkpoint.repository import File, Repository
from antiphon_runtime.settings import BUILT_IN_MODELS

HUB_VOICES = "kyutai/tts-voices"
DEFAULT_VOICE = "unmute-prod-website/default_voice.wav"
LONGEST_RECORDING = frames_covering(30)

_UNSETTLED_FRAMES = 2  # at a recording's end, where the encoder heard padding
_LARGEST_LATENT = 1e4
_HUB_NAME = re.compile(r"(?:\w[\w .+()-]{0,99}/){0,5}\w[\w .+()-]{0,119}\.\w{1,5}", re.ASCII)
_RELIST_AFTER = 600  # seconds; voices are still being donated
_MAX_FETCHES, _MAX_WAITING = 3, 256  # voices being fetched at once, and waiting for that
_KEPT_BYTES = 1 << 26  # of parsed voices, which are a thirtieth the size of their keys and values


class NamedVoices:
    """The voices in a checkpoint's `voices/` folder, and those of Kyutai's repository.

    A caller's name is looked up in their listings, and only a listed file is opened. A mirror of
    the hub may have no listing. It is then asked for a name directly, if that is a plain one.
    """

    def __init__(self, config: KyutaiConfig, checkpoint: Repository) -> None:
        self._config = config
        self._suffix = f".{config.sig}@{config.epoch}.safetensors"
        self._hub = Repository.open(HUB_VOICES)  # or a folder at that path
        self._own = self._by_name(checkpoint, checkpoint.names(), "voices/")
        self._listed: dict[str, File] = {}
        self._listed_at: float | None = None
        self._has_whole_list = False
        self._parsed = ByteLimitedCache[Embedding](_KEPT_BYTES)
        self._fetches: dict[str, asyncio.Task[Embedding]] = {}
        self._may_fetch = asyncio.Semaphore(_MAX_FETCHES)
        if (path := checkpoint.local("config.json")) and path.is_relative_to(BUILT_IN_MODELS):
            self._listed_at, self._has_whole_list = math.inf, True  # the hub has none of its voices
        if not self._own:  # a checkpoint with voices of its own starts with no network
            self._list_hub()
        self.default = (
            DEFAULT_VOICE if DEFAULT_VOICE in self._own else min(self._own, default=DEFAULT_VOICE)
        )

    @property
    def names(self) -> list[str]:
        return sorted({self.default, *self._own, *self._listed})

    async def get(self, name: str) -> Embedding:
        if voice := self._parsed.get(name):
            return voice
        if not (name in self._own or name in self._listed or _HUB_NAME.fullmatch(name)):
            raise self._unknown(name)
        if name not in self._fetches:
            if len(self._fetches) >= _MAX_WAITING:
                raise Busy("too many voices are being fetched at once; try again later")
            self._fetches[name] = task = asyncio.create_task(self._fetch(name))
            # Marks any failure as seen, since every caller may have left by then.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(self._fetches[name])

    async def _fetch(self, name: str) -> Embedding:
        try:
            async with contextlib.nullcontext() if name in self._own else self._may_fetch:
                voice = await asyncio.to_thread(self.read, name)
        finally:
            del self._fetches[name]
        self._parsed.put(name, voice, voice.latents.nbytes)
        return voice

    def read(self, name: str) -> Embedding:
        """Reads a voice, after any download. It blocks."""
        try:
            if not (path := self._find(name)):
                raise self._unknown(name)
            if path.stat().st_size > max_file_bytes(self._config):
                raise InvalidInput(f"the voice {name} is too large to be one of this model's")
            return parse_embedding(path.read_bytes(), self._config, f"the voice {name}")
        except (OSError, StartupError) as error:
            if self._own and name not in self._own and name not in self._listed:
                raise self._unknown(name) from error  # it may have been meant as one of those
            raise Unavailable(f"cannot fetch the voice {name}: {error}") from error

    def _find(self, name: str) -> Path | None:
        is_stale = self._listed_at is None or time.monotonic() > self._listed_at + _RELIST_AFTER
        if is_stale and name not in self._own and name not in self._listed:
            self._list_hub()
        file = self._own.get(name) or self._listed.get(name)
        if file is None and not self._has_whole_list:
            file = File(self._hub, name + self._suffix)
        if file is None:
            return None
        return file.repository.local(file.name) or file.repository.find(file.name)

    def _list_hub(self) -> None:
        self._listed_at = time.monotonic()
        with contextlib.suppress(StartupError):
            names = self._hub.names()  # which are the cached ones, if the hub gives no list
            self._has_whole_list = not all(map(self._hub.local, names))
            self._listed = self._by_name(self._hub, names)

    def _by_name(
        self, repository: Repository, names: list[str], folder: str = ""
    ) -> dict[str, File]:
        return {
            name.removeprefix(folder).removesuffix(self._suffix): File(repository, name)
            for name in names
            if name.startswith(folder) and name.endswith(self._suffix)
        }

    def _unknown(self, name: str) -> InvalidInput:
        near = [known for known in self.names if known[:3] == name[:3]] or list(self._own)
        own = f"{', '.join(sorted(self._own)[:20])}, or " if self._own else ""
        return InvalidInput(
            f"unknown voice {name[:80]!r}{did_you_mean(name, near)}; give {own}a voice that "
            f"{HUB_VOICES} has for the weights {self._config.sig}@{self._config.epoch}"
        )


def voice_space(config: KyutaiConfig) -> str:
    return f"kyutai-tts {config.sig}@{config.epoch}"


def max_file_bytes(config: KyutaiConfig) -> int:
    numbers = config.voice_dim * LONGEST_EMBEDDING or config.codebooks * LONGEST_RECORDING
    return 8 * numbers + (1 << 16)


def parse_embedding(data: bytes, config: KyutaiConfig, title: str = "the voice file") -> Embedding:
    """Reads a file like those of Kyutai's repository. Another model's would give a wrong voice."""
    tensors = load_voice(data, title)
    metadata, own = voice_file.read_metadata(data), f"{config.sig}@{config.epoch}"
    made_for = f"{metadata.get('sig', config.sig)}@{metadata.get('epoch', config.epoch)}"
    if made_for != own:
        raise Mismatch(f"{title} was made for other weights: {made_for[:40]!r}, not {own!r}")
    latents = tensors.get("speaker_wavs")
    if latents is None or latents.ndim != 3 or latents.shape[:2] != (1, config.voice_dim):
        raise Mismatch(
            f"{title} is not a voice, or was made for other weights: it must hold speaker_wavs "
            f"[1, {config.voice_dim}, frames]"
        )
    if not 1 <= latents.shape[2] <= LONGEST_EMBEDDING:
        raise InvalidInput(f"{title} must have 1 to {LONGEST_EMBEDDING} frames")
    if not latents.is_floating_point() or not latents.float().abs().max() <= _LARGEST_LATENT:
        raise InvalidInput(f"{title} is damaged: it must hold finite floats of a usual size")
    return Embedding(hashlib.sha256(data).hexdigest(), latents[0].T.float())


def parse_recording(data: bytes, config: KyutaiConfig) -> Codes:
    """Reads a cloned voice, and returns the frames that the speech is to continue."""
    codes = load_voice(data).get("codes")
    voice_file.check_metadata(data, voice_space(config))
    if codes is None or codes.shape[1:] != (config.codebooks,) or codes.dtype != torch.int32:
        raise InvalidInput(f"the voice file must hold int32 codes [frames, {config.codebooks}]")
    if not _UNSETTLED_FRAMES < len(codes) <= LONGEST_RECORDING:
        raise InvalidInput("the voice is too short or too long; give a few seconds of speech")
    if codes.min() < 0 or codes.max() >= config.codebook_size:
        raise InvalidInput("the voice file is damaged: it has codes that the codec lacks")
    return codes[:-_UNSETTLED_FRAMES].long().numpy()
