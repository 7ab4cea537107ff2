"""An LM's architecture, as its `config.json` gives it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon_lm.families.moshi.checkpoint.kinds import KINDS, Kind, SpecialTokens
from antiphon_lm.families.moshi.network.sampling import Sampling
from antiphon_runtime.checkpoint.facts import MissingHalf
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.manifest import FILE_KEYS, Manifest

_NORM_EPS = {"rms_norm_f32": 1e-8, "rms_norm": 1e-5}
_SLOWEST_WORD = 50  # frames; it bounds the size of a paced text


@dataclass(frozen=True)
class StackConfig:
    """The size of one transformer."""

    dim: int
    heads: int
    layers: int
    hidden: int  # between the gated feed-forward's two matrices
    group: int = 1  # consecutive query heads that share one head of keys and values


@dataclass(frozen=True)
class Conditioner:
    """A fixed condition: one row of an embedding table, projected and added to every input."""

    name: str
    shape: tuple[int, int]
    row: int
    negative_row: int | None  # the condition that guidance steers away from


@dataclass(frozen=True)
class LmConfig:
    """An LM's architecture.

    Its token streams are in this order: text, the codebooks that it speaks, and those it hears.
    """

    kind: Kind
    temporal: StackConfig
    depth: StackConfig | None  # None if the model does not speak
    depth_schedule: tuple[int, ...]  # the weight set of each stored depth step, used or not
    depth_rank: int  # of the depth embeddings; 0 if they are not factored
    has_depth_norms: bool  # a LayerNorm before each codebook's head
    conditioner: Conditioner | None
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
    min_word_frames: int = 1  # that an injected word is given, however short it is
    knows_only_digits: bool = False  # as the demo models do

    @property
    def has_guidance(self) -> bool:
        return self.conditioner is not None and self.conditioner.negative_row is not None

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        if manifest.is_codec_only:
            raise MissingHalf(
                f"{manifest.repository.name} holds a codec and no LM; serve it with `antiphon "
                "serve codec`, or give it to another model with --mimi-file"
            )
        return cls.parse(manifest.config, manifest.config_source)

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        fields = Fields(values, source)
        config = cls.read(fields, KINDS[fields.one_of("model_type", *KINDS)].parse(fields))
        if not config.kind.speaks:
            fields.ignore(*(key for key in values if key.startswith("depformer_")))
        refuse_other_architectures(fields)
        return replace(config, **_parse_own_keys(values.get("model_id"), source))

    @classmethod
    def read(cls, fields: Fields, kind: Kind) -> Self:
        """Reads the keys that all of Kyutai's LMs share, and leaves the others to the caller."""
        codebooks = fields.integer("n_q")
        depth_steps = fields.integer("dep_q") if kind.speaks else fields.one_of("dep_q", 0)
        spoken = kind.spoken_codebooks(depth_steps, codebooks)
        if spoken + kind.hears > codebooks:
            fields.refuse("dep_q", "must be at most n_q")
        delays = fields.integers("delays", least=0)
        if len(delays) != 1 + codebooks:
            fields.refuse("delays", f"must have n_q + 1 = {1 + codebooks} entries")
        hidden_scale = fields.number("hidden_scale", 4)
        group = fields.integer("kv_repeat", 1)
        if fields.integer("depformer_kv_repeat", group) != 1 and kind.speaks:
            fields.refuse("depformer_kv_repeat", "must be 1; without it, it is kv_repeat")
        config = cls(
            kind=kind,
            temporal=replace(_parse_stack(fields, "", hidden_scale), group=group),
            depth=_parse_stack(fields, "depformer_", hidden_scale) if kind.speaks else None,
            depth_schedule=_parse_schedule(fields, depth_steps) if kind.speaks else (),
            depth_rank=fields.integer("depformer_low_rank_embeddings", 0, least=0),
            has_depth_norms=bool(fields.one_of("depformer_norm", None, "layer_norm")),
            conditioner=_parse_conditioner(fields, *kind.conditions) if kind.conditions else None,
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
            sampling=_parse_sampling(fields.section("lm_gen_config")),
        )
        if config.temporal.dim % (2 * config.temporal.heads):
            fields.refuse("num_heads", "must split dim into heads of an even size")
        if config.temporal.heads % group:
            fields.refuse("kv_repeat", "must divide num_heads")
        return config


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


def _parse_conditioner(
    fields: Fields, value: str, negative: str, name: str = "description"
) -> Conditioner | None:
    if not fields.has("conditioners"):
        return None
    conditioner, fuser = fields.section("conditioners").section(name), fields.section("fuser")
    conditioner.require(type="lut")
    table = conditioner.section("lut")
    table.require(tokenizer="noop")
    values, bins = table.texts("possible_values"), table.integer("n_bins")
    if value not in values[:bins]:
        table.refuse("possible_values", f"must include {value!r}")
    if fuser.texts("sum") != (name,):
        fuser.refuse("sum", f"must be [{name!r}]")
    fuser.require_unused("prepend", "cross", "cross_attention_pos_emb")
    fuser.ignore("cross_attention_pos_emb_scale")
    rows = values.index(value), values.index(negative) if negative in values[:bins] else None
    return Conditioner(name, (bins + 1, table.integer("dim")), *rows)


def _parse_sampling(fields: Fields) -> Sampling:
    scale = 1 if fields.one_of("use_sampling", True, False) else 0
    return Sampling(
        temperature=scale * fields.number("temp", 0.8),
        text_temperature=scale * fields.number("temp_text", 0.7),
        top_k=fields.integer("top_k", 250, least=0),
        text_top_k=fields.integer("top_k_text", 25, least=0),
    )


def _parse_own_keys(model_id: Any, source: str) -> dict[str, Any]:
    """Antiphon's own settings. They are in `model_id`, as the reference allows them only there."""
    fields = Fields(model_id if isinstance(model_id, dict) else {}, source, "model_id.")
    frames = fields.integer("min_word_frames", 1)
    if frames > _SLOWEST_WORD:
        fields.refuse("min_word_frames", f"must be at most {_SLOWEST_WORD}, not {frames}")
    only_digits = fields.one_of("knows_only_digits", False, True)
    return {"min_word_frames": frames, "knows_only_digits": only_digits}


def refuse_other_architectures(fields: Fields) -> None:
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
