"""What Kyutai TTS needs of a device's memory."""

from dataclasses import replace

from antiphon_lm.backbone.budget import Budget
from antiphon_lm.families.kyutai_tts.config import LONGEST_EMBEDDING, SPEAKER_SLOTS, KyutaiConfig
from antiphon_runtime.devices.memory_plan import Needs
from antiphon_runtime.devices.placement import Placement

_MOST_CACHED_BLOCKS = 1024  # however small they are
_BLOCKS_PER_CALLER = 2  # for the voices of a dialogue


class KyutaiBudget(Budget):
    """Adds the second text stream, and the blocks that hold voice embeddings' keys and values."""

    config: KyutaiConfig

    @property
    def cached_blocks(self) -> int:
        block = self.config.voice_shape.slot_bytes(self.placement)
        return min(self.cache_bytes // block, _MOST_CACHED_BLOCKS)

    def total_blocks(self, slots: int) -> int:
        """Enough for the cache, and for every caller to have other voices."""
        return self.cached_blocks + _BLOCKS_PER_CALLER * slots + SPEAKER_SLOTS - 1

    def layers(self, count: int, placement: Placement) -> Needs:
        shape = replace(self.config.voice_shape, layers=count if self.config.voice_dim else 0)
        block = shape.slot_bytes(placement)
        voices = Needs(self.total_blocks(0) * block, _BLOCKS_PER_CALLER * block)
        return super().layers(count, placement) + voices

    def rest(self) -> Needs:
        config, dim = self.config, self.config.temporal.dim
        assert config.depth
        second_text_tables = (config.text_vocabulary + 1) * (dim + 2 * config.depth.dim)
        size = second_text_tables * self.placement.table_dtype.itemsize
        if config.voice_dim:  # computing a block takes memory, and `layers` has the whole cache
            size += 32 * LONGEST_EMBEDDING * dim - self.cache_bytes
        return super().rest() + Needs(size, 0)
