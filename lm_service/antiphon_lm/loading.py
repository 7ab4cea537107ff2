"""Loads the LM's half of a checkpoint."""

from dataclasses import astuple, dataclass

from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_lm.config import LmConfig
from antiphon_lm.layout import tensor_shapes, weight_bytes
from antiphon_lm.model import LanguageModel
from antiphon_lm.temporal import attention_shape
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.tensors import count_parameters, open_weights
from antiphon_runtime.memory import available_bytes, count_slots
from antiphon_runtime.placement import Placement
from antiphon_runtime.settings import Settings

_MEMORY_SHARE = 0.75  # of what the weights leave; the rest is for steps, and a codec beside it


@dataclass(frozen=True)
class LoadedLm:
    name: str
    model: LanguageModel
    vocabulary: Vocabulary
    codec: CodecIdentity
    slots: int


def load_lm(settings: Settings) -> LoadedLm:
    """Does the cheap checks first, so that they fail before a long download."""
    manifest = Manifest.open(settings.model)
    config = LmConfig.parse(manifest.config, manifest.config_source)
    shapes = tensor_shapes(config)
    placement = Placement.choose(settings.device, settings.precision, count_parameters(shapes))
    tokenizer = manifest.repository.fetch(manifest.tokenizer_file)
    vocabulary = Vocabulary(tokenizer, config.text_vocabulary, astuple(config.special_tokens))
    slot_bytes = attention_shape(config).slot_bytes(placement)
    spare_slot_bytes = slot_bytes if placement.device.type == "cuda" else 0  # a CPU's stays empty
    slots = count_slots(
        settings.slots,
        weight_bytes=weight_bytes(config, placement) + spare_slot_bytes,
        slot_bytes=slot_bytes,
        available=available_bytes(placement.device),
        share=_MEMORY_SHARE,
    )
    path = manifest.repository.fetch(manifest.lm_file)
    with open_weights(path, shapes, manifest.config_source, placement) as weights:
        model = LanguageModel(config, weights)
    codec = manifest.codec_identity(config.codebook_size)
    return LoadedLm(manifest.repository.name, model, vocabulary, codec, slots)
