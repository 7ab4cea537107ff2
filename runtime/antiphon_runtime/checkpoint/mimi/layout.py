"""The names and shapes of Mimi's tensors in Kyutai's PyTorch layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.layers.plain import layer_shapes


@dataclass(frozen=True)
class ConvSpec:
    name: str
    inputs: int  # channels
    outputs: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    transposed: bool = False


@dataclass(frozen=True)
class ResidualSpec:
    narrow: ConvSpec
    widen: ConvSpec


StageSpec: TypeAlias = ConvSpec | ResidualSpec

DOWNSAMPLE = "downsample.conv.conv.conv.weight"
UPSAMPLE = "upsample.convtr.convtr.convtr.weight"
LATENT_PROJECTION = "quantizer.output_proj.weight"  # all the quantiser that a latent codec has


def encoder_stages(config: MimiConfig) -> list[StageSpec]:
    stages = _Stages(config, "encoder", channels=1)
    stages.convolve(config.filters, config.first_kernel)
    for stride in reversed(config.strides):
        stages.add_residual_blocks()
        stages.convolve(stages.channels * 2, 2 * stride, stride)
    stages.convolve(config.dim, config.last_kernel)
    return stages.specs


def decoder_stages(config: MimiConfig) -> list[StageSpec]:
    stages = _Stages(config, "decoder", channels=config.dim)
    stages.convolve(config.filters << len(config.strides), config.first_kernel)
    for stride in config.strides:
        stages.convolve(stages.channels // 2, 2 * stride, stride, transposed=True)
        stages.add_residual_blocks()
    stages.convolve(1, config.last_kernel)
    return stages.specs


def codebook_names(config: MimiConfig) -> list[str]:
    """The prefix of each codebook's tensors, the semantic one first."""
    acoustic = [f"rvq_rest.vq.layers.{index}" for index in range(config.codebooks - 1)]
    return [f"quantizer.{name}._codebook" for name in ("rvq_first.vq.layers.0", *acoustic)]


def latent_shapes(encoder: MimiConfig, decoder: MimiConfig, outputs: int, inputs: int) -> Shapes:
    """A Mimi with no codebooks, given the size of the latents that it makes and that it takes."""
    shapes = _unquantized_shapes(encoder, decoder, outputs)
    return shapes | {LATENT_PROJECTION: (decoder.dim, inputs, 1)}


def _unquantized_shapes(encoder: MimiConfig, decoder: MimiConfig, outputs: int) -> Shapes:
    return {
        DOWNSAMPLE: (outputs, encoder.dim, 2 * encoder.steps_per_frame),
        **_stack_shapes(encoder, "encoder", encoder_stages(encoder)),
        UPSAMPLE: (decoder.dim, 1, 2 * decoder.steps_per_frame),
        **_stack_shapes(decoder, "decoder", decoder_stages(decoder)),
    }


def _stack_shapes(config: MimiConfig, side: str, stages: list[StageSpec]) -> Shapes:
    prefix = f"{side}_transformer.transformer"
    shapes = layer_shapes(prefix, config.layers, config.dim, config.feedforward, config.layer_scale)
    for conv in convolutions(stages):
        channels = (conv.inputs, conv.outputs) if conv.transposed else (conv.outputs, conv.inputs)
        shapes[f"{conv.name}.weight"] = (*channels, conv.kernel)
        shapes[f"{conv.name}.bias"] = (conv.outputs,)
    return shapes


def tensor_shapes(config: MimiConfig) -> Shapes:
    dim = config.dim
    shapes = _unquantized_shapes(config, config, dim)
    for half in ("rvq_first", "rvq_rest"):
        shapes[f"quantizer.{half}.input_proj.weight"] = (config.codebook_dim, dim, 1)
        shapes[f"quantizer.{half}.output_proj.weight"] = (dim, config.codebook_dim, 1)
    for codebook in codebook_names(config):
        shapes[f"{codebook}.embedding_sum"] = (config.codebook_size, config.codebook_dim)
        shapes[f"{codebook}.cluster_usage"] = (config.codebook_size,)
        shapes[f"{codebook}._initialized"] = (1,)
    return shapes


def convolutions(stages: list[StageSpec]) -> Iterator[ConvSpec]:
    for stage in stages:
        yield from (stage.narrow, stage.widen) if isinstance(stage, ResidualSpec) else (stage,)


class _Stages:
    """Builds a SEANet's list of stages, numbered as in its checkpoint, which counts ELUs too."""

    def __init__(self, config: MimiConfig, side: str, channels: int) -> None:
        self.specs: list[StageSpec] = []
        self.channels = channels
        self._config = config
        self._side = side
        self._number = 0

    def convolve(
        self, outputs: int, kernel: int, stride: int = 1, transposed: bool = False
    ) -> None:
        if self.specs:
            self._number += 1  # the ELU before it
        name = f"{self._next_name()}.{'convtr.convtr' if transposed else 'conv.conv'}"
        self.specs.append(ConvSpec(name, self.channels, outputs, kernel, stride, 1, transposed))
        self.channels = outputs

    def add_residual_blocks(self) -> None:
        config, wide = self._config, self.channels
        narrow, kernel = wide // config.residual_compression, config.residual_kernel
        for depth in range(config.residual_blocks):
            block, dilation = f"{self._next_name()}.block", config.dilation_base**depth
            first = ConvSpec(f"{block}.1.conv.conv", wide, narrow, kernel, dilation=dilation)
            second = ConvSpec(f"{block}.3.conv.conv", narrow, wide, kernel=1)
            self.specs.append(ResidualSpec(first, second))

    def _next_name(self) -> str:
        self._number += 1
        return f"{self._side}.model.{self._number - 1}"
