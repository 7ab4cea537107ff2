"""Shares out the blocks that hold the voices' keys and values."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from torch import Tensor

from antiphon.errors import Busy
from antiphon_lm.families.kyutai_tts.config import SPEAKER_SLOTS


@dataclass(frozen=True)
class Embedding:
    """A voice, as Kyutai computed it from a recording."""

    sha256: str  # of its file
    latents: Tensor = field(compare=False)  # [frames, voice dim]


@dataclass(frozen=True)
class SpeakerSlot:
    """A part of the sequence that the model attends to: all that a block's contents depend on."""

    voice: Embedding | None
    index: int
    frames: int


class VoiceBlocks:
    """Gives each speaker slot a block, which all callers with that slot share.

    Most slots are empty, and those are the same for every voice. So a voice costs one block, a
    fifth of its whole sequence. Blocks that nobody uses are kept while the cache has room. This
    runs on the streams' loop, and only counts: the engine fills the blocks.
    """

    def __init__(self, total: int, cached: int) -> None:
        self._total, self._cached = total, cached
        self._blocks: dict[SpeakerSlot, int] = {}
        self._users = Counter[SpeakerSlot]()
        self._unused = OrderedDict[SpeakerSlot, None]()  # the least recently used first

    @contextlib.contextmanager
    def reserve(self, voices: Sequence[Embedding]) -> Iterator[dict[int, SpeakerSlot]]:
        """The blocks for voices of one length, in order, with what each must hold."""
        slots = [
            SpeakerSlot(voice, index, len(voices[0].latents))
            for index, voice in zip_longest(range(SPEAKER_SLOTS if voices else 0), voices)
        ]
        if len(self._users.keys() | slots) > self._total:
            raise Busy("too many voices are in use; try again later, or raise --prompt-cache")
        self._users.update(slots)
        for slot in slots:
            self._unused.pop(slot, None)
        try:
            yield {self._find_block(slot): slot for slot in slots}
        finally:
            for slot in slots:
                self._users[slot] -= 1
                if not self._users[slot]:
                    del self._users[slot]
                    self._unused[slot] = None

    def _find_block(self, slot: SpeakerSlot) -> int:
        if slot not in self._blocks:
            block = len(self._blocks)
            if self._unused and block >= self._cached:
                block = self._blocks.pop(self._unused.popitem(last=False)[0])
            self._blocks[slot] = block
        return self._blocks[slot]
