"""Voices by name or by file, parsed once and cached under a byte limit."""

import asyncio
import math

import torch
from torch import Tensor

from antiphon.calls import voice_file
from antiphon.errors import InvalidInput, Mismatch, StartupError, Unavailable
from antiphon.suggestions import did_you_mean
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.families.pocket.config import CONTEXT, HEAD_DIM
from antiphon_lm.families.pocket.engine import LONGEST_VOICE, Voice
from antiphon_lm.families.pocket.model import TtsModel
from antiphon_lm.speaking import VoiceUploads, load_voice
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.checkpoint.repository import File, HubRepository
from antiphon_runtime.kernels.ring import encode_history
from antiphon_runtime.serving.streams import ServerStream


class Voices:
    """The predefined and the uploaded voices.

    A name from a caller is only looked up among the predefined ones, never used as a path.
    """

    def __init__(self, model: TtsModel, predefined: dict[str, File], cache_bytes: int) -> None:
        config = model.config
        self.names = sorted(predefined)
        usual = config.variant.default_voice
        self.default = usual if usual in predefined else next(iter(self.names), "")
        # Kyutai's package saves a whole cache, which may be longer than the voice in it.
        whole_cache = config.layers * 2 * CONTEXT * config.kv_heads * HEAD_DIM * 4
        self.max_file_bytes = whole_cache + (2 << 20)
        self._uploads = VoiceUploads(self.max_file_bytes)
        self._model = model
        self._predefined = predefined
        self._cache = ByteLimitedCache[Voice](cache_bytes)

    async def get(self, config: SpeakConfig, stream: ServerStream) -> Voice:
        """A stream's voice. The caller is asked for its file, unless that is cached."""
        if not config.HasField("voice_file"):
            return await self._named(config.voice_name or self.default)
        if voice := self._cache.get(key := ("file", config.voice_file.sha256)):
            return voice
        async with self._uploads.receive(config.voice_file, stream) as data:
            return await self._add(key, data)

    async def _named(self, name: str) -> Voice:
        if name not in self._predefined:
            meant = did_you_mean(name, self.names)
            problem = f"unknown voice {name[:80]!r}{meant}" if name else "this model needs a voice"
            known = ", ".join(self.names) or "it has none"
            raise InvalidInput(f"{problem}; give a recording, or a predefined voice: {known}")
        if voice := self._cache.get(("name", name)):
            return voice
        is_published = isinstance(self._predefined[name].repository, HubRepository)
        try:
            data = await asyncio.to_thread(lambda: self._predefined[name].fetch().read_bytes())
        except (OSError, StartupError) as error:
            raise Unavailable(f"cannot fetch the voice {name}: {error}") from error
        return await self._add(("name", name), data, is_published)

    async def _add(self, key: tuple[str, str], data: bytes, is_published: bool = False) -> Voice:
        voice = await asyncio.to_thread(parse_voice, data, self._model, is_published)
        position_bytes = self._model.config.attention.slot_bytes(self._model.placement) // CONTEXT
        size = voice.positions * position_bytes + (0 if voice.latents is None else len(data))
        if other := self._cache.get(key):  # which another caller added meanwhile
            return other
        self._cache.put(key, voice, size)
        return voice


def parse_voice(data: bytes, model: TtsModel, is_published: bool = False) -> Voice:
    """A voice that `is_published` with the model is taken to suit it."""
    tensors = load_voice(data)
    if "latents" not in tensors:
        return _parse_kyutai_voice(tensors, model, is_published)
    voice_file.check_metadata(data, model.voice_space)
    latents, config = tensors["latents"], model.config
    if len(tensors) > 1 or latents.shape[1:] != (config.voice_size,):
        raise InvalidInput(f"the voice file must hold only latents [frames, {config.voice_size}]")
    _check(latents, positions := len(latents) + config.has_voice_start)
    return Voice(positions, latents=latents)


def _parse_kyutai_voice(tensors: dict[str, Tensor], model: TtsModel, is_published: bool) -> Voice:
    """Reads a voice that Kyutai's `pocket-tts` package saved, which is a KV cache.

    Each layer has its keys and values [2, 1, length, heads, 64], and how many of them are filled.
    """
    config, cache = model.config, []
    other_axes = (2, 1, config.kv_heads, HEAD_DIM)  # all but the length
    for index in range(config.layers):
        layer = f"transformer.layers.{index}.self_attn"
        stored, offset, end, pad = (
            tensors.pop(f"{layer}/{part}", None)
            for part in ("cache", "offset", "current_end", "pad")
        )
        if stored is None or (*stored.shape[:2], *stored.shape[3:]) != other_axes:
            raise InvalidInput(
                f"the voice file's {layer}/cache is missing or misshapen; it is not a voice, or "
                "was made for another model"
            )
        filled = _filled(offset, end)
        if not 0 < filled <= stored.shape[2] or (pad is not None and pad.any()):
            raise InvalidInput(f"the voice file's {layer} has a wrong offset or pad")
        keys_and_values = stored[:, 0, :filled].transpose(1, 2)
        _check(keys_and_values, filled)
        values = stored[1, 0, :filled].flatten(1)
        if index == 0 and not (is_published or model.could_have_made(values)):
            raise Mismatch(
                f"the voice was made for another model than {config.variant.name}; use that "
                "variant's own, or clone the recording"
            )
        repeated = keys_and_values.repeat_interleave(config.heads // config.kv_heads, dim=1)
        cache += encode_history(repeated, model.placement.cache_dtype)
    if tensors:
        raise InvalidInput(f"the voice file holds {min(tensors)[:80]}, which this model lacks")
    if len({tensor.shape[2] for tensor in cache}) > 1:
        raise InvalidInput("the voice file's layers differ in length")
    return Voice(cache[0].shape[2], cache=cache)


def _filled(offset: Tensor | None, end: Tensor | None) -> int:
    """How many positions are filled. Older files give that as the length of `current_end`."""
    if offset is not None and offset.numel() == 1 and offset.dtype == torch.int64:
        return int(offset)
    return end.shape[0] if end is not None and end.ndim else 0


def _check(values: Tensor, positions: int) -> None:
    if positions > LONGEST_VOICE:
        raise InvalidInput(f"the voice is too long: it may have {LONGEST_VOICE} frames")
    is_float = values.dtype in (torch.float32, torch.bfloat16, torch.float16)
    if not is_float or not values.numel() or not all(map(math.isfinite, values.aminmax())):
        raise InvalidInput("the voice file is empty or damaged: it must hold finite floats")
