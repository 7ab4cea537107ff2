"""Mimi: audio to codes and back."""

from torch import Tensor
from torch.nn import functional as F

from antiphon_codec.families.mimi.quantizer import Quantizer
from antiphon_codec.network.stacks import DecoderStack, EncoderStack, StreamState
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.scheduling.rows import Rows


class Mimi:
    def __init__(self, config: MimiConfig, weights: Weights, for_decoder: Weights) -> None:
        self.config = config
        self.encoder = EncoderStack(config, weights, F.gelu)
        self.decoder = DecoderStack(config, for_decoder, F.gelu)
        self._quantizer = Quantizer(config, weights)

    def encode(self, state: StreamState, rows: Rows, pcm: Tensor, codebooks: int) -> Tensor:
        """Maps audio [rows, frames, 1920] to codes [rows, frames, codebooks]."""
        latents = self.encoder(state, rows, pcm).flatten(0, 1)
        return self._quantizer.encode(latents, codebooks).view(len(pcm), -1, codebooks)

    def decode(self, state: StreamState, rows: Rows, codes: Tensor) -> Tensor:
        """Maps codes [rows, frames, codebooks], -1 where unused, to audio [rows, frames, 1920]."""
        latents = self._quantizer.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
        return self.decoder(state, rows, latents)
