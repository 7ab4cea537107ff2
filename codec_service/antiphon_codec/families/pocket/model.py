"""A Mimi with continuous latents in place of codebooks."""

from torch import Tensor

from antiphon_codec.network.stacks import DecoderStack, EncoderStack, StreamState
from antiphon_runtime.checkpoint.mimi.layout import LATENT_PROJECTION
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.layers.plain import tanh_gelu
from antiphon_runtime.scheduling.rows import Rows


class LatentMimi:
    def __init__(self, found: CodecCheckpoint, weights: Weights, for_decoder: Weights) -> None:
        self.latent_size = found.shapes[LATENT_PROJECTION][1]
        # The weights that are published without voice cloning have an encoder of zeros.
        has_encoder = bool(weights["encoder.model.0.conv.conv.weight"].any())
        self.encoder = EncoderStack(found.encoder, weights, tanh_gelu) if has_encoder else None
        self.decoder = DecoderStack(found.decoder, for_decoder, tanh_gelu)
        self._project = weights.pack(weights[LATENT_PROJECTION][:, :, 0])

    def decode(self, state: StreamState, rows: Rows, latents: Tensor) -> Tensor:
        """Maps latents [rows, frames, latent_size] to audio [rows, frames, 1920]."""
        x = self._project(latents.flatten(0, 1)).unflatten(0, latents.shape[:2])
        return self.decoder(state, rows, x)
