"""The sizes of Pocket TTS's codec, which are read from its tensors."""

from functools import partial

from antiphon.errors import StartupError
from antiphon_lm.families.pocket.checkpoint.detection import CODEC
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_runtime.checkpoint.mimi import layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint
from antiphon_runtime.settings import Settings

STRIDES = (6, 5, 4)


def find_codec(settings: Settings) -> CodecCheckpoint:
    return codec_of(Checkpoint.open(settings.model, settings.overrides))


def codec_of(checkpoint: Checkpoint) -> CodecCheckpoint:
    small = checkpoint.variant.is_small
    encoder = _stack(checkpoint, "encoder", head_dim=64, context=250)
    decoder = _stack(checkpoint, "decoder", *((32, 50) if small else (64, 250)))
    voice_size = checkpoint.size(f"{CODEC}downsample.conv.conv.weight")
    latent_size = checkpoint.size(CODEC + layout.LATENT_PROJECTION, axis=1)
    shapes = layout.latent_shapes(encoder, decoder, voice_size, latent_size)
    return CodecCheckpoint(
        *("pocket-tts", checkpoint.source, checkpoint.weights),
        open_tensors=partial(checkpoint.half, CODEC, shapes),
        identify_codec=checkpoint.codec_identity,
        name=checkpoint.name,
        encoder=encoder,
        decoder=decoder,
        shapes=shapes,
    )


def _stack(checkpoint: Checkpoint, side: str, head_dim: int, context: int) -> MimiConfig:
    layers, seanet = f"{CODEC}{side}_transformer.transformer.layers", f"{CODEC}{side}.model"
    first, last = f"{seanet}.0.conv.weight", f"{seanet}.11.conv.weight"
    dim = checkpoint.size(f"{layers}.0.norm1.weight")
    if dim % head_dim:
        raise StartupError(f"{checkpoint.weights}: the {side} has no whole heads of {head_dim}")
    return MimiConfig(
        dim=dim,
        filters=checkpoint.size(first) if side == "encoder" else checkpoint.size(last, axis=1),
        strides=STRIDES,
        first_kernel=checkpoint.size(first, axis=2),
        last_kernel=checkpoint.size(last, axis=2),
        layers=checkpoint.count(layers),
        heads=dim // head_dim,
        feedforward=checkpoint.size(f"{layers}.0.linear1.weight"),
        context=context,
    )
