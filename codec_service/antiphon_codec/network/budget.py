"""What a codec needs of a device's memory."""

import math

from antiphon.frames import FRAME_SAMPLES
from antiphon_codec.network.stacks import MAX_STEP_FRAMES, attention_shape
from antiphon_runtime.checkpoint.mimi import layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint
from antiphon_runtime.devices.memory import working_needs
from antiphon_runtime.devices.memory_plan import Needs
from antiphon_runtime.devices.placement import Placement

_LIVE_SIGNALS = 8  # copies of the widest signal that a step holds at once, its windows included
_STAGED_FRAMES = 12  # of a row's audio, in the input and output buffers of the graphs of all sizes


def codec_needs(found: CodecCheckpoint, placement: Placement) -> Needs:
    """A codec's memory. One slot is an encoding stream and a decoding one.

    The encoder and the decoder take turns, so their temporaries are counted once.
    """
    encoder, decoder = found.encoder, found.decoder
    # Centroids are held twice, in float32 at most: to look up, and to search.
    weights = sum(
        int(math.prod(shape) * (8 if name.startswith("quantizer.") else placement.bytes_per_weight))
        for name, shape in found.shapes.items()
    )
    slot = _state_bytes(encoder, layout.encoder_stages(encoder), placement)
    slot += _state_bytes(decoder, layout.decoder_stages(decoder), placement)
    signal = _LIVE_SIGNALS * max(encoder.filters, decoder.filters) + _STAGED_FRAMES
    row = 4 * FRAME_SAMPLES * signal
    spare = 0 if placement.device.type == "cpu" else slot
    working = working_needs(placement.device, row, 2 * MAX_STEP_FRAMES * row)
    return Needs(weights + spare, slot) + working


def _state_bytes(config: MimiConfig, stages: list[layout.StageSpec], placement: Placement) -> int:
    """One slot's state in one direction: its KV cache, and at most its convolutions' past."""
    kept = sum(c.kernel * c.dilation * c.inputs for c in layout.convolutions(stages))
    resampler = config.steps_per_frame * config.dim
    return attention_shape(config).slot_bytes(placement) + 4 * (kept + resampler)
