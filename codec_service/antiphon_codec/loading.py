"""Loads the codec's half of a checkpoint."""

from dataclasses import dataclass

from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_codec.config import MimiConfig
from antiphon_codec.layout import tensor_shapes
from antiphon_codec.mimi import Mimi, weight_bytes
from antiphon_codec.stacks import attention_shape
from antiphon_codec.transformers_layout import transformers_layout
from antiphon_runtime.checkpoint.containers import read_table
from antiphon_runtime.checkpoint.layouts import Tensors, pytorch_layouts
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.memory import Needs, available_bytes
from antiphon_runtime.placement import Placement
from antiphon_runtime.settings import Settings

MEMORY_SHARE = 0.15  # of what the weights leave; an LM on the same device needs the rest


@dataclass(frozen=True)
class LoadedCodec:
    name: str
    mimi: Mimi
    identity: CodecIdentity
    default_codebooks: int
    slots: int  # for each direction


def open_tensors(manifest: Manifest, config: MimiConfig) -> Tensors:
    shapes, file = tensor_shapes(config), manifest.mimi_file
    layouts = [*pytorch_layouts(shapes), transformers_layout(shapes, config.heads)]
    return Tensors(str(file.fetch()), read_table(file), layouts, manifest.mimi_config[1])


def memory_needs(config: MimiConfig, placement: Placement) -> Needs:
    return Needs(weight_bytes(config, placement), 2 * attention_shape(config).slot_bytes(placement))


def choose_placement(settings: Settings) -> Placement:
    """Rounding changes codes, so anything but float32 has to be asked for."""
    precision = "float32" if settings.precision == "auto" else settings.precision
    return Placement.choose(settings.device, precision)


def load_codec(settings: Settings) -> LoadedCodec:
    manifest = Manifest.open(settings.model, settings.overrides)
    config = MimiConfig.of(manifest)
    placement = choose_placement(settings)
    needs, available = memory_needs(config, placement), available_bytes(placement.device)
    slots = needs.count_slots(settings.slots, available, MEMORY_SHARE)
    with open_weights(open_tensors(manifest, config), placement) as weights:
        mimi = Mimi(config, weights)
    return LoadedCodec(
        manifest.repository.name,
        mimi,
        manifest.codec_identity(config.codebook_size),
        default_codebooks=min(manifest.codebooks, config.codebooks),
        slots=slots,
    )
