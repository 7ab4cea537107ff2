"""Mimi's architecture, as a checkpoint's Mimi configuration gives it."""

import math
from dataclasses import dataclass
from typing import Any, Self

from antiphon.frames import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.repository import read_json


@dataclass(frozen=True)
class MimiConfig:
    """The defaults are the published Mimi, whose repositories carry no configuration for it."""

    dim: int = 512
    filters: int = 64  # channels at the sample rate; they double at each stride
    strides: tuple[int, ...] = (8, 6, 5, 4)  # in the decoder's order
    residual_blocks: int = 1  # at each stride
    residual_compression: int = 2
    dilation_base: int = 2
    first_kernel: int = 7
    residual_kernel: int = 3
    last_kernel: int = 3
    layers: int = 8
    heads: int = 8
    feedforward: int = 2048
    layer_scale: bool = True
    context: int = 250
    max_period: float = 10_000
    codebooks: int = 32
    codebook_size: int = 2048
    codebook_dim: int = 256

    @property
    def steps_per_frame(self) -> int:
        """Positions of the transformers in one frame."""
        return FRAME_SAMPLES // math.prod(self.strides)

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        if not manifest.mimi_config_file:
            return cls()
        path = manifest.repository.fetch(manifest.mimi_config_file)
        return cls.parse(read_json(path), path.name)

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        fields = Fields(values, source)
        seanet, transformer, quantizer = map(fields.section, ("seanet", "transformer", "quantizer"))
        config = cls(
            dim=seanet.integer("dimension"),
            filters=seanet.integer("n_filters"),
            strides=seanet.integers("ratios"),
            residual_blocks=seanet.integer("n_residual_layers", least=0),
            residual_compression=seanet.integer("compress", 2),
            dilation_base=seanet.integer("dilation_base", 2),
            first_kernel=seanet.integer("kernel_size"),
            residual_kernel=seanet.integer("residual_kernel_size"),
            last_kernel=seanet.integer("last_kernel_size"),
            layers=transformer.integer("num_layers"),
            heads=transformer.integer("num_heads"),
            feedforward=transformer.integer("dim_feedforward"),
            layer_scale=transformer.number("layer_scale", 0) > 0,
            context=transformer.integer("context"),
            max_period=transformer.number("max_period", 10_000, least=1),
            codebooks=quantizer.integer("n_q"),
            codebook_size=quantizer.integer("bins"),
            codebook_dim=quantizer.integer("dimension"),
        )
        if FRAME_SAMPLES % math.prod(config.strides) or config.steps_per_frame < 2:
            seanet.refuse("ratios", f"must multiply to a proper divisor of {FRAME_SAMPLES}")
        if config.dim % (2 * config.heads):
            transformer.refuse("num_heads", f"must split {config.dim} into heads of an even size")

        fields.require(sample_rate=SAMPLE_RATE, frame_rate=FRAME_RATE, channels=1)
        seanet.require(
            channels=1, causal=True, activation="ELU", norm="none", pad_mode="constant",
            true_skip=True,
        )  # fmt: skip
        seanet.ignore("disable_norm_outer_blocks")
        transformer.require(
            d_model=config.dim, input_dimension=config.dim, output_dimensions=[config.dim],
            causal=True, conv_layout=True, gating="none", norm="layer_norm",
            positional_embedding="rope",
        )  # fmt: skip
        quantizer.require(input_dimension=config.dim, output_dimension=config.dim)
        fields.finish()
        return config
