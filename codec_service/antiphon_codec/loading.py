"""Loads the codec's half of a checkpoint."""

from dataclasses import dataclass

from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_codec.config import MimiConfig
from antiphon_codec.layout import tensor_shapes
from antiphon_codec.mimi import Mimi, attention_shape, weight_bytes
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.tensors import open_weights
from antiphon_runtime.memory import available_bytes, count_slots
from antiphon_runtime.placement import Placement
from antiphon_runtime.settings import Settings

_MEMORY_SHARE = 0.15  # of what the weights leave; an LM on the same device needs the rest


@dataclass(frozen=True)
class LoadedCodec:
    name: str
    mimi: Mimi
    identity: CodecIdentity
    default_codebooks: int
    slots: int  # for each direction


def load_codec(settings: Settings) -> LoadedCodec:
    manifest = Manifest.open(settings.model)
    config = MimiConfig.of(manifest)
    # Rounding changes codes, so anything but float32 has to be asked for.
    precision = "float32" if settings.precision == "auto" else settings.precision
    placement = Placement.choose(settings.device, precision)
    slots = count_slots(
        settings.slots,
        weight_bytes=weight_bytes(config, placement),
        slot_bytes=2 * attention_shape(config).slot_bytes(placement),
        available=available_bytes(placement.device),
        share=_MEMORY_SHARE,
    )
    path = manifest.repository.fetch(manifest.mimi_file)
    source = manifest.mimi_config_file or "the published Mimi, as no mimi_config_name is given"
    with open_weights(path, tensor_shapes(config), source, placement) as weights:
        mimi = Mimi(config, weights)
    return LoadedCodec(
        manifest.repository.name,
        mimi,
        manifest.codec_identity(config.codebook_size),
        default_codebooks=min(manifest.codebooks, config.codebooks),
        slots=slots,
    )
