"""What an LM needs of a device's memory, and how many layers to offload if it does not fit."""

from dataclasses import dataclass, replace

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layout import weight_bytes
from antiphon_lm.backbone.temporal import Offload
from antiphon_runtime.devices.memory import working_needs
from antiphon_runtime.devices.memory_plan import OFFLOAD_SHARE, Needs, gigabytes
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.prefill import chunk_size

_HOST_BANDWIDTH = 30e9  # bytes a second, typical of a small machine's memory


@dataclass(frozen=True)
class Budget:
    """An LM's memory, in two parts: the temporal layers, which can be offloaded, and the rest."""

    config: BackboneConfig
    placement: Placement
    cache_bytes: int = 0  # for cached prompts

    def needs(self, offloaded: int = 0) -> Needs:
        """The memory on the device."""
        return self.rest() + self.layers(self.config.temporal.layers - offloaded, self.placement)

    def layers(self, count: int, placement: Placement) -> Needs:
        """The memory for this many temporal layers, on the device or on the host.

        The spare slot counts only on a GPU. On a CPU, cache takes no memory until it is written.
        """
        row = replace(self.config.attention, layers=count).slot_bytes(placement)
        spare = 0 if placement.device.type == "cpu" else row
        weights = count * weight_bytes(self.config, placement, "transformer.layers.0.")
        return Needs(weights + spare, row * self.config.rows_per_caller)

    def rest(self) -> Needs:
        """The other weights, the cache, and a bound on the temporaries of steps and of prefill."""
        config, placement, stack = self.config, self.placement, self.config.temporal
        weights = weight_bytes(config, placement) - weight_bytes(config, placement, "transformer.")
        embedding = 6 * len(config.delays) * stack.dim  # every stream's vector, narrow and widened
        position = max(embedding, 16 * stack.hidden) + 24 * stack.dim
        row = position + 36 * config.text_vocabulary  # logits, guided and sampled
        if depth := config.depth:  # each codebook's input, keys and values
            row += 4 * config.spoken_codebooks * depth.dim * (1 + 2 * depth.layers)
        chunk = chunk_size(placement.device, alone=True) * position
        working = working_needs(placement.device, row * config.rows_per_caller, chunk)
        return Needs(weights + self.cache_bytes, 0) + working

    def layers_to_offload(self, slots: int, available: int) -> int:
        """The fewest layers to move to the host for the rest to fit; all, if nothing helps."""
        layers = self.config.temporal.layers
        room = available * OFFLOAD_SHARE - self.rest().total(slots)
        fitting = int(room // self.layers(1, self.placement).total(slots))
        return layers - min(max(fitting, 0), layers)

    def describe_cost(self, offload: Offload) -> str:
        size = self.layers(offload.layers, offload.placement).weights
        return (
            f"{offload.layers} of {self.config.temporal.layers} layers ({gigabytes(size)}) run in "
            f"{offload.placement}, which turns CUDA graphs off and adds about "
            f"{1000 * size / _HOST_BANDWIDTH:.0f} ms to each 80 ms frame at "
            f"{_HOST_BANDWIDTH / 1e9:.0f} GB/s of memory bandwidth"
        )
