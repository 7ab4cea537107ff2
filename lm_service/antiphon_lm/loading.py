"""Loads the LM's half of a checkpoint."""

from dataclasses import astuple, dataclass

import torch

from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_lm import budget
from antiphon_lm.config import LmConfig
from antiphon_lm.layout import tensor_shapes, without_unused_steps
from antiphon_lm.lora import WithLora
from antiphon_lm.model import LanguageModel
from antiphon_lm.personas import Personas
from antiphon_lm.sliced_layouts import candle_layout, mlx_layout
from antiphon_lm.stored_voices import load_voices
from antiphon_lm.temporal import Offload
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.containers import read_table
from antiphon_runtime.checkpoint.layouts import Tensors, count_parameters, pytorch_layouts
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.weights import TensorSource, open_weights
from antiphon_runtime.memory import available_bytes
from antiphon_runtime.placement import Placement
from antiphon_runtime.settings import Settings

MEMORY_SHARE = 0.75  # of what the weights leave; the rest is for steps, and a codec beside it


@dataclass(frozen=True)
class LoadedLm:
    name: str
    model: LanguageModel
    vocabulary: Vocabulary
    personas: Personas | None
    codec: CodecIdentity
    slots: int


def load_lm(settings: Settings) -> LoadedLm:
    """Does the cheap checks first, so that they fail before a long download."""
    manifest = Manifest.open(settings.model, settings.overrides)
    config = LmConfig.of(manifest)
    placement = choose_placement(config, settings.device, settings)
    tokenizer = manifest.tokenizer_file.fetch()
    vocabulary = Vocabulary(tokenizer, config.text_vocabulary, astuple(config.special_tokens))
    personas = None
    if config.kind.takes_persona:
        personas = Personas(config, vocabulary, load_voices(manifest.repository, config))
    slots, offload = _fit(config, placement, settings)
    with open_weights(open_tensors(manifest, config), placement) as weights:
        model = LanguageModel(config, weights, offload)
    codec = manifest.codec_identity(config.codebook_size)
    return LoadedLm(manifest.repository.name, model, vocabulary, personas, codec, slots)


def open_tensors(manifest: Manifest, config: LmConfig) -> TensorSource:
    """The file may lack the depth steps that are never run."""
    file, lora = manifest.lm_file, manifest.lora_file
    layouts = [
        layout
        for stored in dict.fromkeys([config, without_unused_steps(config)])
        for layout in (
            *pytorch_layouts(tensor_shapes(stored)),
            candle_layout(stored),
            mlx_layout(stored),
        )
    ]
    tensors = Tensors(str(file.fetch()), read_table(file), layouts, manifest.config_source)
    return WithLora(tensors, lora, manifest) if lora else tensors


def choose_placement(config: LmConfig, device: str | torch.device, settings: Settings) -> Placement:
    return Placement.choose(device, settings.precision, count_parameters(tensor_shapes(config)))


def prompt_cache_bytes(config: LmConfig, settings: Settings) -> int:
    return int(settings.prompt_cache * 1e9) if config.kind.takes_persona else 0


def _fit(config: LmConfig, placement: Placement, settings: Settings) -> tuple[int, Offload | None]:
    """The slot count, and any layers that must stay on the host."""
    available, reserved = available_bytes(placement.device), prompt_cache_bytes(config, settings)
    if settings.device_memory is not None:
        available = min(available, int(settings.device_memory * 1e9))
    slots, layers, offload = settings.slots, 0, None
    if settings.cpu_offload:
        layers = budget.layers_to_offload(config, placement, reserved, slots or 1, available)
    if layers:
        slots, offload = slots or 1, Offload(layers, choose_placement(config, "cpu", settings))
        on_host = budget.layer_needs(config, offload.placement, layers)
        on_host.count_slots(slots, available_bytes(offload.placement.device), MEMORY_SHARE)
    needs = budget.device_needs(config, placement, reserved, layers)
    return needs.count_slots(slots, available, MEMORY_SHARE), offload
