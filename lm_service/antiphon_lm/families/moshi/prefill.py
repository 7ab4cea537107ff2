"""Runs known frames through the temporal transformer many at a time, and caches prompts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.frames import Codes
from antiphon_lm.families.moshi.network.model import LanguageModel
from antiphon_lm.families.moshi.network.temporal import State
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.scheduling import prefill
from antiphon_runtime.scheduling.engine import Preparation
from antiphon_runtime.scheduling.rows import Rows


@dataclass(frozen=True, eq=False)
class Prompt:
    """The frames before a call, with every token given. The first is spent on the priming step."""

    own: Codes  # [frames, 1 + spoken codebooks]
    heard: Codes  # [frames, heard codebooks]
    embeddings: Tensor  # [steps, dim], in place of the tokens of the first steps
    embeddings_name: str


class Prefiller:
    """Fills a slot's KV cache from a prompt or a replay, or from a cached copy of the prompt's."""

    def __init__(self, model: LanguageModel, state: State, cache_bytes: int) -> None:
        self._model = model
        self._state = state
        self._cache = ByteLimitedCache[list[list[Tensor]]](cache_bytes)

    def chunk_size(self, alone: bool) -> int:
        """The positions to run at a time. If any layers are offloaded, it is a CPU's number."""
        slowest = self._model.offload or self._model
        return prefill.chunk_size(slowest.placement.device, alone)

    def warm_up(self, spare_slot: int) -> None:
        longest = min(self.chunk_size(alone=True), self._state[0].shape.capacity)
        for length in prefill.warm_up_lengths(self._model.placement.device, longest):
            streams = len(self._model.config.delays)
            self.advance(spare_slot, torch.zeros(length, streams, dtype=torch.int64))
            for cache in self._state:
                cache.reset(spare_slot)

    def start(self, slot: int, prompt: Prompt, tokens: Codes) -> Preparation | None:
        """Fills a fresh slot's cache for the steps whose inputs are `tokens` [steps, streams]."""
        key, done = (prompt.embeddings_name, tokens.tobytes()), 0  # all that the result depends on

        def run_chunk(alone: bool) -> bool:
            nonlocal done
            if self._restore(slot, key):  # another caller has just asked for the same
                return True
            chunk = slice(done, done := done + self.chunk_size(alone))
            self.advance(slot, torch.from_numpy(tokens[chunk]), prompt.embeddings[chunk])
            if done >= len(tokens):
                self._remember(slot, key, len(tokens))
            return done >= len(tokens)

        return None if self._restore(slot, key) else run_chunk

    @torch.inference_mode()
    def advance(
        self, slot: int, tokens: Tensor, embeddings: Tensor | None = None, is_negative: bool = False
    ) -> None:
        """Takes a slot through tokens [steps, streams]. Any embeddings replace the first ones."""
        temporal, device, cache = self._model.temporal, self._model.placement.device, self._state[0]
        rows, start = Rows(torch.tensor([slot], device=device)), 0
        unfilled = cache.shape.capacity - int(cache.positions[slot])
        while start < len(tokens):
            most = min(len(tokens) - start, max(cache.shape.max_steps, unfilled - start))
            part = slice(start, start := start + prefill.step_length(device, most))
            x = temporal.embed(tokens[part].to(device), int(is_negative))
            if embeddings is not None:
                x[: len(embeddings[part])] = embeddings[part]
            temporal.advance(self._state, rows, x[None])
        prefill.finish(device)

    def _restore(self, slot: int, key: object) -> bool:
        snapshots = self._cache.get(key)
        for cache, snapshot in zip(self._state, snapshots or [], strict=False):
            cache.restore(slot, snapshot)
        return snapshots is not None

    def _remember(self, slot: int, key: object, positions: int) -> None:
        size = sum(cache.position_bytes for cache in self._state) * positions
        if self._cache.put(key, None, size):
            self._cache.put(key, [cache.snapshot(slot, positions) for cache in self._state], size)
