"""Finds Mimi's weights, opens them in either layout, and says which weights they are."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from antiphon.errors import StartupError
from antiphon.transport.identity import MOSHIS_MIMI
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_runtime.checkpoint.containers import read_table
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.layouts import Shapes, Tensors, pytorch_layouts
from antiphon_runtime.checkpoint.manifest import MOSHI_7B, Manifest
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.layout import tensor_shapes
from antiphon_runtime.checkpoint.mimi.transformers_layout import transformers_layout
from antiphon_runtime.checkpoint.writing import safetensors_header
from antiphon_runtime.settings import Settings


@dataclass(frozen=True, kw_only=True)
class CodecCheckpoint(CheckpointFacts):
    """A Mimi, quantised or not. The LM's family finds it, and the codec service loads it."""

    open_tensors: Callable[[], Tensors]
    identify_codec: Callable[[], CodecIdentity]
    name: str
    encoder: MimiConfig
    decoder: MimiConfig
    shapes: Shapes
    codebooks: int = 0  # that the LM hears or speaks, whichever is more


def find_mimi(
    settings: Settings, count_spoken: Callable[[int, int], int] = lambda n_q, dep_q: dep_q
) -> CodecCheckpoint:
    """The Mimi that a manifest names. `count_spoken` gives the codebooks that its LM speaks."""
    manifest = Manifest.open(settings.model, settings.overrides)
    config, fields = MimiConfig.of(manifest), Fields(manifest.config, manifest.config_source)
    streams = fields.integer("n_q", MOSHI_7B["n_q"])
    spoken = count_spoken(streams, fields.integer("dep_q", MOSHI_7B["dep_q"], least=0))
    return CodecCheckpoint(
        *(manifest.kind, manifest.config_source, manifest.mimi_file),
        open_tensors=partial(open_tensors, manifest, config),
        identify_codec=partial(identify_mimi, manifest, config.codebook_size),
        name=manifest.repository.name,
        encoder=config,
        decoder=config,
        shapes=tensor_shapes(config),
        codebooks=min(max(spoken, streams - spoken), config.codebooks),
    )


def open_tensors(manifest: Manifest, config: MimiConfig) -> Tensors:
    shapes, file = tensor_shapes(config), manifest.mimi_file
    layouts = [*pytorch_layouts(shapes), transformers_layout(shapes, config.heads)]
    return Tensors(str(file.fetch()), read_table(file), layouts, manifest.mimi_config[1])


def identify_mimi(manifest: Manifest, codebook_size: int) -> CodecIdentity:
    """A checkpoint's codec, as far as that can be known without downloading it."""
    file = manifest.mimi_file
    name = Path(file.name).name
    identity = CodecIdentity(file_name=name, sha256=file.sha256(), codebook_size=codebook_size)
    if identity.sha256 != MOSHIS_MIMI and file.is_local():
        with contextlib.suppress(StartupError):  # the codec service is the one to report it
            digest = _canonical_sha256(open_tensors(manifest, MimiConfig.of(manifest)))
            identity.weights_sha256 = "" if digest == identity.sha256 else digest
    return identity


def _canonical_sha256(tensors: Tensors) -> str:
    """The digest of the safetensors file that would hold them in float32, as Kyutai's does."""
    entries = {name: (shape, torch.float32) for name, shape in sorted(tensors.shapes.items())}
    digest = hashlib.sha256(safetensors_header(entries))
    for name in entries:
        digest.update(tensors.read(name).float().contiguous().numpy().data)
    return digest.hexdigest()
