"""Runs known frames through the temporal transformer many at a time, and remembers prompts."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from antiphon.frames import Codes
from antiphon_lm.model import LanguageModel
from antiphon_lm.temporal import State
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.rows import Rows
from antiphon_runtime.seats import Preparation


def piece_size(device: torch.device, alone: bool) -> int:
    """In frames. The smaller takes about as long as a live step, which may have to wait for it."""
    return (256 if device.type == "cuda" else 16) * (4 if alone else 1)


@dataclass(frozen=True, eq=False)
class Prompt:
    """Frames in which every stream is forced. The first is spent on the priming step."""

    own: Codes  # [frames, 1 + spoken codebooks]
    heard: Codes  # [frames, heard codebooks]
    embeddings: Tensor  # [steps, dim], in place of the tokens of the first steps
    embeddings_name: str


class Prefiller:
    def __init__(self, model: LanguageModel, state: State, cache_bytes: int) -> None:
        self._model = model
        self._state = state
        self._cache = ByteLimitedCache[list[list[Tensor]]](cache_bytes)

    def start(self, slot: int, prompt: Prompt, tokens: Codes) -> Preparation | None:
        """Fills a fresh slot's cache for the steps whose inputs are `tokens` [steps, streams]."""
        key = (prompt.embeddings_name, tokens.tobytes())  # all that the result depends on
        if self._restore(slot, key):
            return None
        return partial(self._piece, slot, prompt.embeddings, torch.from_numpy(tokens), key)

    @torch.inference_mode()
    def advance(self, slot: int, tokens: Tensor, embeddings: Tensor | None = None) -> None:
        """Takes a slot through tokens [steps, streams]. Any embeddings replace the first ones."""
        temporal, device, cache = self._model.temporal, self._model.placement.device, self._state[0]
        rows, x = Rows(torch.tensor([slot], device=device)), temporal.embed(tokens.to(device))
        if embeddings is not None:
            x[: len(embeddings)] = embeddings
        while len(x):
            steps = max(cache.shape.max_steps, cache.shape.capacity - int(cache.positions[slot]))
            temporal.advance(self._state, rows, x[None, :steps])
            x = x[steps:]

    def _restore(self, slot: int, key: object) -> bool:
        snapshots = self._cache.get(key)
        for cache, snapshot in zip(self._state, snapshots or [], strict=False):
            cache.restore(slot, snapshot)
        return snapshots is not None

    @torch.inference_mode()
    def _piece(
        self, slot: int, embeddings: Tensor, tokens: Tensor, key: object, alone: bool
    ) -> bool:
        if self._restore(slot, key):  # another caller has just asked for the same
            return True
        start = int(self._state[0].positions[slot])
        piece = slice(start, start + piece_size(self._model.placement.device, alone))
        self.advance(slot, tokens[piece], embeddings[piece])
        if piece.stop < len(tokens):
            return False
        size = sum(cache.position_bytes for cache in self._state) * len(tokens)
        if self._cache.make_room(key, size):
            self._cache.put(key, [cache.snapshot(slot) for cache in self._state], size)
        return True
