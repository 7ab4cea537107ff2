"""Pocket TTS's transformer. It reads a voice, then text, and then each latent that it made."""

import hashlib

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.families.pocket.config import HEAD_DIM, TtsConfig
from antiphon_lm.families.pocket.flow import FlowHead
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.layers.plain import load_layer, load_layer_norm, tanh_gelu
from antiphon_runtime.layers.transformer import run_layers
from antiphon_runtime.scheduling import prefill
from antiphon_runtime.scheduling.rows import Rows

_ROUNDING = 0.1  # of a vector's length; several times the error of a voice that was made in int8


class TtsState:
    def __init__(self, config: TtsConfig, slots: int, placement: Placement) -> None:
        self.attention = AttentionCache(config.attention, slots, placement)
        # The flow head's condition, saved in a frame's first pass for its later passes.
        self.conditions = torch.zeros(slots, config.flow_dim, device=placement.device)


class TtsModel:
    def __init__(self, config: TtsConfig, weights: Weights) -> None:
        self.config = config
        self.placement = weights.placement
        self.first_latent, self.latent_mean, self.latent_deviation = (
            weights[name].float().numpy() for name in ("bos_emb", "emb_mean", "emb_std")
        )
        speaker = weights["speaker_proj_weight"].float()
        self.voice_space = hashlib.sha256(speaker.numpy().tobytes()).hexdigest()[:16]
        self._speaker = speaker  # on the host, so that no voice's length compiles a GPU kernel
        self._voice_start = speaker.new_zeros(0, config.dim)
        if config.has_voice_start:
            self._voice_start = weights["bos_before_voice"][0].float()
        self._voice_values = self._span_of_voice_values(weights.under("transformer.layers.0"))
        self._text = weights.exact("conditioner.embed.weight")
        if config.text_dim:
            self._text = self._text @ weights.exact("conditioner.proj.weight").T
        self._input = weights.exact("input_linear.weight")
        self._layers = [
            load_layer(
                weights.under(f"transformer.layers.{n}"), tanh_gelu, False, self._repeat_kv_heads
            )
            for n in range(config.layers)
        ]
        self._norm = load_layer_norm(weights.under("out_norm"))
        self._narrow = weights.exact("z_proj.weight") if config.output_dim else None
        self._end = weights.exact("out_eos.weight"), weights.exact("out_eos.bias")
        self.flow = FlowHead(config, weights.under("flow_net"))

    def embed_voice(self, latents: Tensor) -> Tensor:
        """Maps the encoder's latents [frames, voice_size] to inputs [positions, dim]."""
        return torch.cat([self._voice_start, latents.to(self._speaker) @ self._speaker.T])

    def could_have_made(self, values: Tensor) -> bool:
        """Whether these weights can give a voice these first-layer values [positions, width]."""
        values = values.float()
        outside = values - values @ self._voice_values @ self._voice_values.T
        return bool((outside.norm(dim=1) <= _ROUNDING * values.norm(dim=1)).float().mean() >= 0.5)

    def embed_text(self, tokens: list[int]) -> Tensor:
        return self._text[tokens]

    @torch.inference_mode()
    def prefill(self, state: TtsState, slot: int, inputs: Tensor) -> None:
        """Takes a slot through inputs [positions, dim]."""
        device = self.placement.device
        rows, inputs = Rows(torch.tensor([slot], device=device)), inputs.to(device)
        while len(inputs):
            length = prefill.step_length(device, len(inputs))
            run_layers(self._layers, state.attention, rows, inputs[None, :length].clone())
            inputs = inputs[length:]
        prefill.finish(device)

    def step(
        self, state: TtsState, rows: Rows, previous: Tensor, noise: Tensor, schedule: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next latents [rows, latent_size] after one pass, and the logits [rows] of the end."""
        x = F.linear(previous, self._input)[:, None]
        hidden = self._norm(run_layers(self._layers, state.attention, rows, x)[:, 0])
        if self._narrow is not None:
            hidden = F.linear(hidden, self._narrow)
        state.conditions[rows.slots] = condition = self.flow.condition(hidden)
        return self.flow(condition, noise, schedule), F.linear(hidden, *self._end)[:, 0]

    def refine(
        self, state: TtsState, rows: Rows, latents: Tensor, schedule: Tensor
    ) -> tuple[Tensor]:
        """Takes the last step's latents through a further pass of the flow head."""
        return (self.flow(state.conditions[rows.slots], latents, schedule),)

    def _span_of_voice_values(self, layer: Weights) -> Tensor:
        """An orthonormal basis [width, n] of the first layer's values for every possible voice.

        A voice's latents are much narrower than the model, and but for a scale, the way from them
        to the values is linear. So they fill a small subspace, which other weights' voices miss.
        """
        inputs = torch.cat([self._voice_start, self._speaker.T])
        scale, bias = (layer[f"norm1.{name}"].float() for name in ("weight", "bias"))
        normed = torch.cat([(inputs - inputs.mean(1, keepdim=True)) * scale, bias[None]])
        to_values = layer["self_attn.in_proj_weight"][-self.config.kv_heads * HEAD_DIM :].float()
        basis: Tensor = torch.linalg.qr(to_values @ normed.T).Q
        return basis

    def _repeat_kv_heads(self, qkv: Tensor) -> Tensor:
        """Repeats each key and value head for the consecutive query heads that share it."""
        config = self.config
        queries, shared = qkv.view(-1, HEAD_DIM, config.dim).tensor_split([config.heads])
        repeated = shared.repeat_interleave(config.heads // config.kv_heads, dim=0)
        return torch.cat([queries, repeated]).flatten(0, 1)
