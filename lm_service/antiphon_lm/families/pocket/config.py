"""The sizes of Pocket TTS's LM, which are read from its tensors, and those tensors' shapes."""

from dataclasses import dataclass
from typing import Self

from antiphon.errors import StartupError
from antiphon_lm.families.pocket.checkpoint.detection import LM
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_lm.families.pocket.checkpoint.variants import Variant
from antiphon_runtime.checkpoint.layouts import Shapes, count_parameters
from antiphon_runtime.devices.memory import working_needs
from antiphon_runtime.devices.memory_plan import Needs
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.layers.plain import layer_shapes

HEAD_DIM = 64
CONTEXT = 1024  # positions for a voice, a piece of text and its frames; the model has no window
MAX_TOKENS = 50  # in a piece; the model skips words of longer ones
TIME_FREQUENCIES = 128


@dataclass(frozen=True)
class TtsConfig:
    variant: Variant
    dim: int
    layers: int
    heads: int
    kv_heads: int
    feedforward: int
    vocabulary: int
    text_dim: int | None  # if the text table is narrower, and projected
    output_dim: int | None  # if the output is projected before the heads
    latent_size: int
    voice_size: int
    has_voice_start: bool
    flow_dim: int
    flow_blocks: int
    flow_times: int  # time embeddings: 2 for a head that takes steps, else 0

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        def size(name: str, axis: int = 0) -> int:
            return checkpoint.size(LM + name, axis)

        def optional(name: str, axis: int) -> int | None:
            return size(name, axis) if LM + name in checkpoint.table else None

        attention = "transformer.layers.0.self_attn"
        heads = size(f"{attention}.out_proj.weight", 1) // HEAD_DIM
        kv_heads = (size(f"{attention}.in_proj.weight") // HEAD_DIM - heads) // 2
        if kv_heads < 1 or heads % kv_heads or not heads:
            raise StartupError(
                f"{checkpoint.weights}: {attention} has no whole heads of {HEAD_DIM}"
            )
        return cls(
            variant=checkpoint.variant,
            dim=size("out_norm.weight"),
            layers=checkpoint.count(f"{LM}transformer.layers"),
            heads=heads,
            kv_heads=kv_heads,
            feedforward=size("transformer.layers.0.linear1.weight"),
            vocabulary=size("conditioner.embed.weight") - 1,  # the last row is padding
            text_dim=optional("conditioner.proj.weight", 1),
            output_dim=optional("z_proj.weight", 0),
            latent_size=size("bos_emb"),
            voice_size=size("speaker_proj_weight", 1),
            has_voice_start=f"{LM}bos_before_voice" in checkpoint.table,
            flow_dim=size("flow_net.input_proj.weight"),
            flow_blocks=checkpoint.count(f"{LM}flow_net.res_blocks"),
            flow_times=2 * bool(checkpoint.count(f"{LM}flow_net.time_embed")),
        )

    @property
    def attention(self) -> AttentionShape:
        """The KV cache's shape. It has every head, as shared key and value heads are repeated."""
        return AttentionShape(self.layers, self.heads, HEAD_DIM, CONTEXT, max_period=10_000)

    def needs(self, placement: Placement, voice_cache: int) -> Needs:
        """The memory needed, with `voice_cache` bytes of cached voices.

        Voices are cached on the host, so they count unless the device has memory of its own. The
        spare slot counts only on a GPU, since a CPU's cache takes no memory until it is written.
        """
        device, slot = placement.device, self.attention.slot_bytes(placement)
        weights = int(count_parameters(self.shapes()) * placement.bytes_per_weight)
        weights += 4 * self.vocabulary * self.dim  # the text table is widened
        position = 12 * self.feedforward + 32 * self.dim
        row = position + 8 * self.flow_dim * (3 * self.flow_blocks + 8)
        spare = 0 if device.type == "cpu" else slot
        held = Needs(weights + spare + (0 if device.type == "cuda" else voice_cache), slot)
        return held + working_needs(device, row, CONTEXT * position)

    def shapes(self) -> Shapes:
        dim, output = self.dim, self.output_dim or self.dim
        qkv_rows = (self.heads + 2 * self.kv_heads) * HEAD_DIM
        shapes = layer_shapes("transformer", self.layers, dim, self.feedforward, scaled=False)
        for index in range(self.layers):
            attention = f"transformer.layers.{index}.self_attn"
            shapes[f"{attention}.in_proj_weight"] = (qkv_rows, dim)
            shapes[f"{attention}.out_proj.weight"] = (dim, self.heads * HEAD_DIM)
        shapes |= dict.fromkeys(("bos_emb", "emb_mean", "emb_std"), (self.latent_size,))
        shapes |= dict.fromkeys(("out_norm.weight", "out_norm.bias"), (dim,))
        shapes["conditioner.embed.weight"] = (self.vocabulary + 1, self.text_dim or dim)
        shapes["input_linear.weight"] = (dim, self.latent_size)
        shapes["speaker_proj_weight"] = (dim, self.voice_size)
        if self.has_voice_start:
            shapes["bos_before_voice"] = (1, 1, dim)
        if self.text_dim:
            shapes["conditioner.proj.weight"] = (dim, self.text_dim)
        if self.output_dim:
            shapes["z_proj.weight"] = (output, dim)
        flow = {f"flow_net.{name}": shape for name, shape in self._flow_shapes(output).items()}
        return shapes | _with_biases({"out_eos": (1, output)}) | flow

    def _flow_shapes(self, condition: int) -> Shapes:
        dim, shapes = self.flow_dim, Shapes()
        layers: Shapes = {
            "input_proj": (dim, self.latent_size),
            "cond_embed": (dim, condition),
            "final_layer.linear": (self.latent_size, dim),
            "final_layer.adaLN_modulation.1": (2 * dim, dim),
        }
        for block in (f"res_blocks.{index}" for index in range(self.flow_blocks)):
            layers |= {f"{block}.mlp.0": (dim, dim), f"{block}.mlp.2": (dim, dim)}
            layers |= {f"{block}.in_ln": (dim,), f"{block}.adaLN_modulation.1": (3 * dim, dim)}
        for time in (f"time_embed.{index}" for index in range(self.flow_times)):
            layers |= {f"{time}.mlp.0": (dim, 2 * TIME_FREQUENCIES), f"{time}.mlp.2": (dim, dim)}
            shapes |= {f"{time}.freqs": (TIME_FREQUENCIES,), f"{time}.mlp.3.alpha": (dim,)}
        return shapes | _with_biases(layers)


def _with_biases(layers: Shapes) -> Shapes:
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}
