"""The part of `config.json` that all of Kyutai's two-transformer LMs share."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon_lm.backbone.sampling import Sampling
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.checkpoint.manifest import FILE_KEYS
from antiphon_runtime.kernels.ring import AttentionShape

CONDITIONERS = "condition_provider.conditioners"  # the prefix of their tensors
_NORM_EPS = {"rms_norm_f32": 1e-8, "rms_norm": 1e-5}
_STEPS_IN_A_FULL_RING = 16  # the most positions that a replay adds at once, after the ring fills


@dataclass(frozen=True)
class StackConfig:
    """The size of one transformer."""

    dim: int
    heads: int
    layers: int
    hidden: int  # between the gated feed-forward's two matrices
    group: int = 1  # consecutive query heads that share one head of keys and values


@dataclass(frozen=True)
class SpecialTokens:
    """The text tokens that stand for no text."""

    padding: int
    boundary: int  # ends the padding, just before a word


@dataclass(frozen=True)
class Condition:
    """A table with a row for each value. A row is projected, and added to every step's input."""

    name: str
    shape: tuple[int, int]
    values: tuple[str, ...]

    @classmethod
    def read(cls, conditioners: Fields, name: str) -> Self:
        conditioner = conditioners.section(name)
        conditioner.require(type="lut")
        table = conditioner.section("lut")
        table.require(tokenizer="noop")
        values, bins = table.texts("possible_values"), table.integer("n_bins")
        if not 1 <= len(values) <= bins:
            table.refuse("possible_values", f"must have 1 to n_bins = {bins} entries")
        return cls(name, (bins + 1, table.integer("dim")), values)


@dataclass(frozen=True)
class BackboneConfig:
    """An LM's architecture. Each family's subclass adds its own settings.

    The token streams are in this order: text, the codebooks that it speaks, and those it hears.
    """

    temporal: StackConfig
    depth: StackConfig | None  # None if the model does not speak
    depth_schedule: tuple[int, ...]  # the weight set of each stored depth step, used or not
    depth_rank: int  # of the depth embeddings; 0 if they are not factored
    has_depth_norms: bool  # a LayerNorm before each codebook's head
    conditions: tuple[Condition, ...]
    context: int
    max_period: float
    rotates_halves: bool  # rotary pairs are a head's channels i and i + half, not neighbours
    norm_eps: float
    text_vocabulary: int
    codebook_size: int
    spoken_codebooks: int
    heard_codebooks: int
    delays: tuple[int, ...]  # frames, for each stream
    special_tokens: SpecialTokens
    pause_heads: int
    pause_classes: int  # of each head; the first is the pause
    sampling: Sampling
    knows_only_digits: bool  # as the demo models do

    @classmethod
    def read(cls, fields: Fields, codebooks: int, steps: int, spoken: int, **own: Any) -> Self:
        """Reads the shared keys, and refuses any key that is still unread after that.

        `codebooks` is n_q, `steps` is dep_q, and `own` has the fields that the family has read.
        """
        delays = fields.integers("delays", least=0)
        if len(delays) != 1 + codebooks:
            fields.refuse("delays", f"must have n_q + 1 = {1 + codebooks} entries")
        hidden_scale = fields.number("hidden_scale", 4)
        group = fields.integer("kv_repeat", 1)
        if fields.integer("depformer_kv_repeat", group) != 1 and steps:
            fields.refuse("depformer_kv_repeat", "must be 1; without it, it is kv_repeat")
        config = cls(
            temporal=replace(_parse_stack(fields, "", hidden_scale), group=group),
            depth=_parse_stack(fields, "depformer_", hidden_scale) if steps else None,
            depth_schedule=_parse_schedule(fields, steps) if steps else (),
            depth_rank=fields.integer("depformer_low_rank_embeddings", 0, least=0),
            has_depth_norms=bool(fields.one_of("depformer_norm", None, "layer_norm")),
            context=fields.integer("context"),
            max_period=fields.number("max_period", 10_000, least=1),
            rotates_halves=fields.one_of("positional_embedding", "rope", "rope_concat") != "rope",
            norm_eps=_NORM_EPS[fields.one_of("norm", *_NORM_EPS)],
            text_vocabulary=fields.integer("text_card"),
            codebook_size=fields.integer("card"),
            spoken_codebooks=spoken,
            heard_codebooks=codebooks - spoken,
            delays=delays,
            special_tokens=SpecialTokens(
                fields.integer("existing_text_padding_id", 3, least=0),
                fields.integer("existing_text_end_padding_id", 0, least=0),
            ),
            pause_heads=fields.integer("extra_heads_num_heads", 0, least=0),
            pause_classes=fields.integer("extra_heads_dim", 6),
            **own,
        )
        if config.temporal.dim % (2 * config.temporal.heads):
            fields.refuse("num_heads", "must split dim into heads of an even size")
        if config.temporal.heads % group:
            fields.refuse("kv_repeat", "must divide num_heads")
        _refuse_other_architectures(fields)
        return config

    @property
    def attention(self) -> AttentionShape:
        """The shape of the temporal transformer's KV cache."""
        stack = self.temporal
        sizes = (stack.layers, stack.heads, stack.dim // stack.heads)
        window = (self.context, self.max_period, _STEPS_IN_A_FULL_RING)
        return AttentionShape(*sizes, *window, group=stack.group)

    @property
    def rows_per_caller(self) -> int:
        """The rows of a step, each with its KV cache, that one slot takes."""
        return 1

    def own_shapes(self, shared: Shapes) -> Shapes:
        """The tensors that the family adds to the `shared` ones, or changes."""
        return {}


def _parse_stack(fields: Fields, prefix: str, hidden_scale: float) -> StackConfig:
    dim, heads = fields.integer(f"{prefix}dim"), fields.integer(f"{prefix}num_heads")
    if dim % heads:
        fields.refuse(f"{prefix}num_heads", f"must divide {prefix}dim")
    feedforward = fields.integer(f"{prefix}dim_feedforward", int(hidden_scale * dim))
    # Kyutai's rule for keeping a gated layer's weight count near that of a plain one.
    hidden = 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3
    return StackConfig(dim, heads, fields.integer(f"{prefix}num_layers"), hidden)


def _parse_schedule(fields: Fields, steps: int) -> tuple[int, ...]:
    key = "depformer_weights_per_step_schedule"
    schedule = fields.integers(key, least=0) if fields.has(key) else tuple(range(steps))
    if len(schedule) != steps or set(schedule) != set(range(max(schedule) + 1)):
        fields.refuse(key, f"must have dep_q = {steps} entries, and use every weight set")
    return schedule


def parse_sampling(fields: Fields, text_key: str, audio: float, text: float) -> Sampling:
    """Reads `lm_gen_config`, given the default temperatures and the key of the text's."""
    return Sampling(
        temperature=fields.number("temp", audio),
        text_temperature=fields.number(text_key, text),
        top_k=fields.integer("top_k", 250, least=0),
        text_top_k=fields.integer("top_k_text", 25, least=0),
    )


def _refuse_other_architectures(fields: Fields) -> None:
    fields.require(
        causal=True, gating="silu", depformer_gating="silu",
        depformer_pos_emb="none", depformer_multi_linear=True, depformer_weights_per_step=True,
    )  # fmt: skip
    fields.require_unused(
        "layer_scale", "depformer_layer_scale", "conditioners", "cross_attention", "tts_config",
        "demux_second_stream", "text_card_out",
    )  # fmt: skip
    fuser = fields.section("fuser")
    fuser.require_unused("sum", "prepend", "cross", "cross_attention_pos_emb")
    fuser.ignore("cross_attention_pos_emb_scale")
    # The depth transformer sees a whole frame and has no positions, whatever these say.
    fields.ignore("depformer_causal", "depformer_context", "depformer_max_period")
    # These describe the files. The manifest reads them, or the files themselves say the same.
    fields.ignore("model_id", "quantize", "lora", "lora_rank", "lora_scaling", *FILE_KEYS)
    fields.finish()
