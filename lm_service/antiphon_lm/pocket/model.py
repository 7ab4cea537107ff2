"""Pocket TTS's transformer. It reads a voice, then text, and then each latent that it made."""

import hashlib

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.pocket.config import HEAD_DIM, TtsConfig
from antiphon_lm.pocket.flow import FlowHead
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.plain_layers import load_layer, load_layer_norm, tanh_gelu
from antiphon_runtime.rows import Rows
from antiphon_runtime.transformer import run_layers


class TtsModel:
    def __init__(self, config: TtsConfig, weights: Weights) -> None:
        self.config = config
        self.placement = weights.placement
        self.first_latent, self.latent_mean, self.latent_deviation = (
            weights[name].float().numpy() for name in ("bos_emb", "emb_mean", "emb_std")
        )
        speaker = weights["speaker_proj_weight"].float()
        self.voice_space = hashlib.sha256(speaker.numpy().tobytes()).hexdigest()[:16]
        self._speaker = speaker.to(self.placement.device)
        self._voice_start = self._speaker.new_zeros(0, config.dim)
        if config.has_voice_start:
            self._voice_start = weights.exact("bos_before_voice")[0]
        self._text = weights.exact("conditioner.embed.weight")
        if config.text_dim:
            self._text = self._text @ weights.exact("conditioner.proj.weight").T
        self._input = weights.exact("input_linear.weight")
        self._layers = [
            load_layer(weights.under(f"transformer.layers.{n}"), tanh_gelu, False, self._every_head)
            for n in range(config.layers)
        ]
        self._norm = load_layer_norm(weights.under("out_norm"))
        self._narrow = weights.exact("z_proj.weight") if config.output_dim else None
        self._end = weights.exact("out_eos.weight"), weights.exact("out_eos.bias")
        self._flow = FlowHead(config, weights.under("flow_net"))

    def embed_voice(self, latents: Tensor) -> Tensor:
        """Maps the encoder's latents [frames, voice_size] to inputs [positions, dim]."""
        return torch.cat([self._voice_start, latents.to(self._speaker) @ self._speaker.T])

    def embed_text(self, tokens: list[int]) -> Tensor:
        return self._text[tokens]

    def prefill(self, state: AttentionCache, slot: int, inputs: Tensor) -> None:
        rows = Rows(torch.tensor([slot], device=inputs.device))
        run_layers(self._layers, state, rows, inputs[None])

    def step(
        self, state: AttentionCache, rows: Rows, previous: Tensor, noise: Tensor, schedule: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Gives the next latents [rows, latent_size], and the logits [rows] of the speech's end."""
        x = run_layers(self._layers, state, rows, F.linear(previous, self._input)[:, None])
        hidden = self._norm(x[:, 0])
        if self._narrow is not None:
            hidden = F.linear(hidden, self._narrow)
        return self._flow(hidden, noise, schedule), F.linear(hidden, *self._end)[:, 0]

    def _every_head(self, qkv: Tensor) -> Tensor:
        """Repeats each key and value head for the consecutive query heads that share it."""
        config = self.config
        queries, shared = qkv.view(-1, HEAD_DIM, config.dim).tensor_split([config.heads])
        repeated = shared.repeat_interleave(config.heads // config.kv_heads, dim=0)
        return torch.cat([queries, repeated]).flatten(0, 1)
