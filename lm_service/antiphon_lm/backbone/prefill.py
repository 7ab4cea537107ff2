"""Runs known steps through the temporal transformer many at a time, and caches the result."""

from collections.abc import Callable
from itertools import product
from typing import TypeAlias

import torch
from torch import Tensor

from antiphon_lm.backbone.temporal import State
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.scheduling import prefill
from antiphon_runtime.scheduling.engine import Preparation

Run: TypeAlias = Callable[[slice], object]  # takes a slot through that part of its known steps


class Prefiller:
    """Fills slots' KV caches from a prompt or a replay, or from a cached copy of the prompt's."""

    def __init__(self, state: State, device: torch.device, cache_bytes: int) -> None:
        self._state = state
        self._shape = state[0].shape
        self._device = device
        self._snapshots = ByteLimitedCache[list[list[Tensor]]](cache_bytes)

    def chunk_size(self, alone: bool) -> int:
        """The positions to run at a time. If any layers are offloaded, it is a CPU's number."""
        return prefill.chunk_size(self._state[-1].placement.device, alone)

    def warm_up(self, spare_slot: int, run: Run) -> None:
        longest = min(self.chunk_size(alone=True), self._shape.capacity)
        for length in prefill.warm_up_lengths(self._device, longest):
            self._step(run, 0, length, filled=0)
            for cache in self._state:
                cache.reset(spare_slot)

    def prepare(self, slots: list[int], steps: int, run: Run, key: bytes | None) -> Preparation:
        """The `Preparation` of fresh slots. With a `key` for its inputs, the result is cached."""
        done = 0

        def run_chunk(alone: bool) -> bool:
            nonlocal done
            if not steps or (key and self.restore(slots, key)):  # another caller may have run it
                return True
            done = self._step(run, done, min(steps, done + self.chunk_size(alone)), filled=done)
            prefill.finish(self._device)
            if key and done == steps:
                self._remember(slots, key, steps)
            return done == steps

        return run_chunk

    def advance(self, slot: int, steps: int, run: Run) -> None:
        """Runs all the steps now, in a slot that need not be fresh."""
        done, filled = 0, int(self._state[0].positions[slot])
        while done < steps:
            done = self._step(run, done, steps, filled + done)
        prefill.finish(self._device)

    def restore(self, slots: list[int], key: bytes) -> bool:
        """Copies a cached result into fresh slots. Returns whether there was one."""
        snapshots = self._snapshots.get(key) or []
        for (cache, slot), snapshot in zip(product(self._state, slots), snapshots, strict=False):
            cache.restore(slot, snapshot)
        return bool(snapshots)

    @torch.inference_mode()
    def _step(self, run: Run, start: int, end: int, filled: int) -> int:
        """Runs as many positions as one step may add to a ring. Returns where it stopped."""
        room = max(self._shape.max_steps, self._shape.capacity - filled)
        end = start + prefill.step_length(self._device, min(end - start, room))
        run(slice(start, end))
        return end

    def _remember(self, slots: list[int], key: bytes, positions: int) -> None:
        size = len(slots) * positions * sum(cache.position_bytes for cache in self._state)
        if self._snapshots.put(key, None, size + len(key)):  # which makes room first
            snapshots = [c.snapshot(slot, positions) for c, slot in product(self._state, slots)]
            self._snapshots.put(key, snapshots, size + len(key))
