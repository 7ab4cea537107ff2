"""Mimi between audio and one latent for each frame, as steps over pools of slots.

A stream's result is that of its whole recording, however it is cut up.
"""

from collections.abc import Sequence

from torch import Tensor

from antiphon.frames import FRAME_SAMPLES
from antiphon_codec.network.convolution import (
    Convolution,
    ConvState,
    DepthwiseUpsampling,
    WindowedLayer,
    window_matrix,
)
from antiphon_codec.network.seanet import Seanet
from antiphon_runtime.checkpoint.mimi import layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.kernels.windows import Window
from antiphon_runtime.layers.plain import load_layer
from antiphon_runtime.layers.transformer import Function, run_layers
from antiphon_runtime.scheduling.rows import Rows

MAX_STEP_FRAMES = 16  # of one slot in one step


class StreamState:
    """What one direction remembers of each slot's stream."""

    def __init__(
        self, layers: list[WindowedLayer], shape: AttentionShape, slots: int, placement: Placement
    ) -> None:
        self.convolutions = ConvState(layers, slots, placement.device)
        self.attention = AttentionCache(shape, slots, placement)
        self.window_frames = shape.context * MAX_STEP_FRAMES / shape.max_steps

    def reset(self, slot: int) -> None:
        self.convolutions.reset(slot)
        self.attention.reset(slot)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> None:
        for slot in slots:
            self.convolutions.reset(slot)
            self.attention.fill(slot, is_full)


class Stack:
    """The transformer that both directions have, and their streaming state."""

    _windowed: list[WindowedLayer]

    def __init__(self, side: str, config: MimiConfig, weights: Weights, gelu: Function) -> None:
        stored = weights.under(f"{side}_transformer.transformer.layers")
        self._layers = [
            load_layer(stored.under(str(index)), gelu, config.layer_scale)
            for index in range(config.layers)
        ]
        self._shape = attention_shape(config)
        self.placement = weights.placement

    @property
    def receptive_field(self) -> int:
        """A bound on how many frames back an input can affect an output."""
        shape = self._shape
        positions = shape.layers * shape.context + sum(
            layer.window.past for layer in self._windowed
        )
        return 2 + positions // (shape.max_steps // MAX_STEP_FRAMES)

    def new_state(self, slots: int) -> StreamState:
        return StreamState(self._windowed, self._shape, slots, self.placement)


class EncoderStack(Stack):
    """Audio to latents: a SEANet, a transformer, then downsampling to the frame rate."""

    def __init__(self, config: MimiConfig, weights: Weights, gelu: Function) -> None:
        super().__init__("encoder", config, weights, gelu)
        self._seanet = Seanet(layout.encoder_stages(config), weights)
        steps, matrix = config.steps_per_frame, window_matrix(weights[layout.DOWNSAMPLE])
        window = Window(2 * steps, hop=steps)
        self._downsample = Convolution(weights.pack(matrix), config.dim, len(matrix), window)
        self._windowed = [*self._seanet.convolutions, self._downsample]

    def __call__(self, state: StreamState, rows: Rows, pcm: Tensor) -> Tensor:
        """Maps audio [rows, frames, 1920] to latents [rows, frames, channels]."""
        starting = state.attention.positions[rows.slots] == 0
        x = self._seanet(state.convolutions, rows, pcm.view(len(pcm), -1, 1))
        x = run_layers(self._layers, state.attention, rows, x)
        state.convolutions.repeat_first(self._downsample, rows, x, starting)
        return self._downsample(state.convolutions, rows, x)


class DecoderStack(Stack):
    """Latents to audio: upsampling, a transformer, then a SEANet."""

    def __init__(self, config: MimiConfig, weights: Weights, gelu: Function) -> None:
        super().__init__("decoder", config, weights, gelu)
        self._upsample = DepthwiseUpsampling(weights.exact(layout.UPSAMPLE))
        self._seanet = Seanet(layout.decoder_stages(config), weights)
        self._windowed = [self._upsample, *self._seanet.convolutions]

    def __call__(self, state: StreamState, rows: Rows, latents: Tensor) -> Tensor:
        """Maps latents [rows, frames, dim] to audio [rows, frames, 1920]."""
        x = self._upsample(state.convolutions, rows, latents)
        x = run_layers(self._layers, state.attention, rows, x)
        return self._seanet(state.convolutions, rows, x).view(len(latents), -1, FRAME_SAMPLES)


def attention_shape(config: MimiConfig) -> AttentionShape:
    return AttentionShape(
        layers=config.layers,
        heads=config.heads,
        head_dim=config.dim // config.heads,
        context=config.context,
        max_period=config.max_period,
        max_steps=MAX_STEP_FRAMES * config.steps_per_frame,
    )
