"""What the `config.json` of Moshi's relatives adds to the backbone's."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon_lm.backbone.config import BackboneConfig, Condition, parse_sampling
from antiphon_lm.families.moshi.checkpoint.kinds import KINDS, Kind
from antiphon_runtime.checkpoint.facts import MissingHalf
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.manifest import MOSHI_7B, Manifest
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint, find_mimi
from antiphon_runtime.settings import Settings

_SLOWEST_WORD = 50  # frames; it bounds the size of a paced text


@dataclass(frozen=True)
class LmConfig(BackboneConfig):
    kind: Kind
    condition_rows: tuple[int, ...]  # of any condition's usual value, then of any negative one
    min_word_frames: int  # that an injected word is given, however short it is

    @property
    def has_guidance(self) -> bool:
        return len(self.condition_rows) == 2

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """Reads a checkpoint's configuration, after adding to it what PersonaPlex's leaves out."""
        if manifest.is_codec_only:
            raise MissingHalf(
                f"{manifest.repository.name} holds a codec and no LM; serve it with `antiphon "
                "serve codec`, or give it to another model with --mimi-file"
            )
        if manifest.kind == "personaplex":
            manifest.config = MOSHI_7B | {"dep_q": 16} | manifest.config
        return cls.parse(manifest.config, manifest.config_source)

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        fields = Fields(values, source)
        kind = KINDS[fields.one_of("model_type", *KINDS)].parse(fields)
        codebooks = fields.integer("n_q")
        steps = fields.integer("dep_q") if kind.speaks else fields.one_of("dep_q", 0)
        if (spoken := _spoken_codebooks(codebooks, steps)) >= codebooks:
            fields.refuse("dep_q", "must be at most n_q")
        if not kind.speaks:
            fields.ignore(*(key for key in values if key.startswith("depformer_")))
        generation = fields.section("lm_gen_config")
        sampling = parse_sampling(generation, "temp_text", audio=0.8, text=0.7)
        if not generation.one_of("use_sampling", True, False):
            sampling = replace(sampling, temperature=0, text_temperature=0)
        own = _parse_condition(fields, kind) | _parse_own_keys(values.get("model_id"), source)
        return cls.read(fields, codebooks, steps, spoken, kind=kind, sampling=sampling, **own)


def find_codec(settings: Settings) -> CodecCheckpoint:
    return find_mimi(settings, _spoken_codebooks)


def _spoken_codebooks(codebooks: int, depth_steps: int) -> int:
    """Half of them if it was trained to predict the caller's too. Those steps are not run."""
    return codebooks // 2 if depth_steps == codebooks else depth_steps


def _parse_condition(fields: Fields, kind: Kind, name: str = "description") -> dict[str, Any]:
    if not (kind.conditions and fields.has("conditioners")):
        return {"conditions": (), "condition_rows": ()}
    condition, fuser = Condition.read(fields.section("conditioners"), name), fields.section("fuser")
    if (usual := kind.conditions[0]) not in condition.values:
        fields.refuse(f"conditioners.{name}.lut.possible_values", f"must include {usual!r}")
    if fuser.texts("sum") != (name,):
        fuser.refuse("sum", f"must be [{name!r}]")
    fuser.require_unused("prepend", "cross", "cross_attention_pos_emb")
    fuser.ignore("cross_attention_pos_emb_scale")
    rows = (condition.values.index(value) for value in kind.conditions if value in condition.values)
    return {"conditions": (condition,), "condition_rows": tuple(rows)}


def _parse_own_keys(model_id: Any, source: str) -> dict[str, Any]:
    """Antiphon's own settings. They are in `model_id`, as the reference allows them only there."""
    fields = Fields(model_id if isinstance(model_id, dict) else {}, source, "model_id.")
    frames = fields.integer("min_word_frames", 1)
    if frames > _SLOWEST_WORD:
        fields.refuse("min_word_frames", f"must be at most {_SLOWEST_WORD}, not {frames}")
    only_digits = fields.one_of("knows_only_digits", False, True)
    return {"min_word_frames": frames, "knows_only_digits": only_digits}
