"""Mimi's two directions, as steps over pools of slots."""

import math

from torch import Tensor
from torch.nn import functional as F

from antiphon.frames import FRAME_SAMPLES
from antiphon_codec import layout
from antiphon_codec.config import MimiConfig
from antiphon_codec.convolution import (
    Convolution,
    DepthwiseUpsampling,
    Past,
    WindowedLayer,
    window_matrix,
)
from antiphon_codec.quantizer import Quantizer
from antiphon_codec.seanet import Seanet
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.attention import AttentionCache, AttentionShape
from antiphon_runtime.kernels.linear import Linear
from antiphon_runtime.kernels.windows import Window
from antiphon_runtime.placement import Placement
from antiphon_runtime.rows import Rows
from antiphon_runtime.transformer import Layer, layer_norm, run_layers

MAX_STEP_FRAMES = 16  # of one slot in one step


class StreamState:
    """What one direction remembers of each slot's stream."""

    def __init__(
        self,
        layers: list[WindowedLayer],
        shape: AttentionShape,
        slots: int,
        placement: Placement,
    ) -> None:
        self.past = Past(layers, slots, placement.device)
        self.attention = AttentionCache(shape, slots, placement)

    def reset(self, slot: int) -> None:
        self.past.reset(slot)
        self.attention.reset(slot)


class Mimi:
    """The weights. A stream's result is that of its whole recording, however it is cut up."""

    def __init__(self, config: MimiConfig, weights: Weights) -> None:
        dim, steps = config.dim, config.steps_per_frame
        self.config = config
        self.placement = weights.placement
        self._encoder = Seanet(layout.encoder_stages(config), weights)
        self._encoder_layers = _load_layers(config, weights.under("encoder_transformer"))
        downsampling = weights.pack(window_matrix(weights[layout.DOWNSAMPLE]))
        self._downsample = Convolution(downsampling, dim, dim, Window(2 * steps, hop=steps))
        self._quantizer = Quantizer(config, weights)
        self._upsample = DepthwiseUpsampling(weights.exact(layout.UPSAMPLE))
        self._decoder_layers = _load_layers(config, weights.under("decoder_transformer"))
        self._decoder = Seanet(layout.decoder_stages(config), weights)

    def new_encoder_state(self, slots: int) -> StreamState:
        layers: list[WindowedLayer] = [*self._encoder.convolutions, self._downsample]
        return StreamState(layers, attention_shape(self.config), slots, self.placement)

    def new_decoder_state(self, slots: int) -> StreamState:
        layers: list[WindowedLayer] = [self._upsample, *self._decoder.convolutions]
        return StreamState(layers, attention_shape(self.config), slots, self.placement)

    def encode(self, state: StreamState, rows: Rows, pcm: Tensor, codebooks: int) -> Tensor:
        """Maps audio [rows, frames, 1920] to codes [rows, frames, codebooks]."""
        starting = state.attention.positions[rows.slots] == 0
        x = self._encoder(state.past, rows, pcm.view(len(pcm), -1, 1))
        x = run_layers(self._encoder_layers, state.attention, rows, x)
        state.past.repeat_first(self._downsample, rows, x, starting)
        latents = self._downsample(state.past, rows, x)
        return self._quantizer.encode(latents.flatten(0, 1), codebooks).view(
            len(pcm), -1, codebooks
        )

    def decode(self, state: StreamState, rows: Rows, codes: Tensor) -> Tensor:
        """Maps codes [rows, frames, codebooks], -1 where unused, to audio [rows, frames, 1920]."""
        latents = self._quantizer.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
        x = self._upsample(state.past, rows, latents)
        x = run_layers(self._decoder_layers, state.attention, rows, x)
        return self._decoder(state.past, rows, x).view(len(codes), -1, FRAME_SAMPLES)


def attention_shape(config: MimiConfig) -> AttentionShape:
    return AttentionShape(
        layers=config.layers,
        heads=config.heads,
        head_dim=config.dim // config.heads,
        context=config.context,
        max_period=config.max_period,
        max_steps=MAX_STEP_FRAMES * config.steps_per_frame,
    )


def weight_bytes(config: MimiConfig, placement: Placement) -> int:
    """The loaded size. Centroids are held twice in float32: to look up, and packed to search."""
    return sum(
        math.prod(shape) * (8 if name.startswith("quantizer.") else placement.bytes_per_weight)
        for name, shape in layout.tensor_shapes(config).items()
    )


def _load_layers(config: MimiConfig, weights: Weights) -> list[Layer]:
    def load(layer: Weights) -> Layer:
        def scaled(name: str, branch: int) -> Linear:
            """A branch's last matrix, with the layer scale folded in."""
            if not config.layer_scale:
                return layer.linear(name)
            scale = layer[f"layer_scale_{branch}.scale"].float()
            return layer.pack(scale[:, None] * layer[name])

        norms = [
            layer_norm(layer.exact(f"{norm}.weight"), layer.exact(f"{norm}.bias"), eps=1e-5)
            for norm in ("norm1", "norm2")
        ]
        return Layer(
            attention_norm=norms[0],
            attention_in=layer.linear("self_attn.in_proj_weight"),
            attention_out=scaled("self_attn.out_proj.weight", branch=1),
            feedforward_norm=norms[1],
            feedforward_in=layer.linear("linear1.weight"),
            activation=F.gelu,
            feedforward_out=scaled("linear2.weight", branch=2),
        )

    return [load(weights.under(f"transformer.layers.{index}")) for index in range(config.layers)]
