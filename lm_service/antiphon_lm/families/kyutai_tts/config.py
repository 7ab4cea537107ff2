"""Kyutai TTS's architecture, as its `config.json` gives it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon.frames import FRAME_RATE
from antiphon_lm.backbone.config import CONDITIONERS, BackboneConfig, Condition, parse_sampling
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.layers.cross_attention import cross_attention_shapes

SPEAKER_SLOTS = 5  # in the sequence that the model attends to; a dialogue fills two
LONGEST_EMBEDDING = 125  # frames of a voice, which is the 10 s that the model was trained on
_TEMPERATURE, _GUIDANCE = 0.6, 2.0


@dataclass(frozen=True)
class KyutaiConfig(BackboneConfig):
    """What Kyutai TTS adds to the backbone. It speaks every codebook, and hears none."""

    sig: str  # with the epoch, it names the weights that a voice suits
    epoch: int
    audio_delay: int  # steps by which the audio trails the text, beside each codebook's own delay
    words_ahead: int  # how far the second text stream looks ahead
    text_classes: int  # of the text head, which only has to tell "next word" from padding
    voice_dim: int  # of a voice's embedding; 0 if a voice is a recording that the speech continues
    position_scale: float  # of the sinusoid that is added to the voices

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        fields = Fields(values, source)
        fields.require(model_type="tts", kv_repeat=1)
        if not fields.one_of("demux_second_stream", False, True):
            fields.refuse("demux_second_stream", "must be true")
        timing, identity = fields.section("tts_config"), fields.section("model_id")
        timing.require_unused("multistream")
        conditioners = fields.section("conditioners")
        voice_dim, conditions = _parse_voice_dim(conditioners), _parse_conditions(conditioners)
        if fields.one_of("cross_attention", False, True) != bool(voice_dim):
            fields.refuse("cross_attention", "must go with the conditioner speaker_wavs")
        if (codebooks := fields.integer("n_q")) != fields.integer("dep_q"):
            fields.refuse("dep_q", "must equal n_q")
        generation = fields.section("lm_gen_config")
        return cls.read(
            *(fields, codebooks, codebooks, codebooks),
            conditions=conditions,
            sampling=parse_sampling(generation, "text_temp", _TEMPERATURE, _TEMPERATURE),
            knows_only_digits=identity.one_of("knows_only_digits", False, True),
            sig=identity.text("sig"),
            epoch=identity.integer("epoch", least=0),
            audio_delay=int(FRAME_RATE * timing.number("audio_delay", least=1 / FRAME_RATE)),
            words_ahead=timing.integer("second_stream_ahead"),
            text_classes=fields.integer("text_card_out", values.get("text_card"), least=4),
            voice_dim=voice_dim,
            position_scale=_parse_fuser(fields.section("fuser"), conditions, voice_dim),
        )

    def own_shapes(self, shared: Shapes) -> Shapes:
        assert self.depth
        dim = self.temporal.dim
        shapes: Shapes = {"text_linear.weight": (self.text_classes, dim)}
        for table, width in {"text_emb": dim, "depformer_text_emb": self.depth.dim}.items():
            for projection in ("out1", "out2"):
                shapes[f"{table}.{projection}.weight"] = (width, shared[f"{table}.weight"][1])
        if self.voice_dim:
            shapes[f"{CONDITIONERS}.speaker_wavs.output_proj.weight"] = (dim, self.voice_dim)
            shapes[f"{CONDITIONERS}.speaker_wavs.learnt_padding"] = (1, 1, dim)
            for index in range(self.temporal.layers):
                shapes |= cross_attention_shapes(f"transformer.layers.{index}", dim)
        return shapes

    @property
    def codebooks(self) -> int:
        return self.spoken_codebooks

    @property
    def lead(self) -> int:
        """How many steps after step n frame n is complete."""
        return self.audio_delay + max(self.delays)

    @property
    def rows_per_caller(self) -> int:
        """A model with no conditions is guided by an unconditional row: no text and no voice."""
        return 1 if self.voice_dim or self.conditions else 2

    @property
    def guidances(self) -> list[float] | None:
        """The values that guidance may have, by their rows. None if it may have any."""
        if self.rows_per_caller == 2:
            return None
        distilled = (condition.values for condition in self.conditions if condition.name == "cfg")
        return list(map(float, next(distilled, ("1",))))

    @property
    def usual_guidance(self) -> float:
        known = self.guidances
        return _GUIDANCE if known is None or _GUIDANCE in known else known[0]

    @property
    def voice_shape(self) -> AttentionShape:
        """The shape of one speaker slot's keys and values."""
        return replace(self.attention, context=LONGEST_EMBEDDING, max_steps=1)


def _parse_voice_dim(conditioners: Fields) -> int:
    if not conditioners.has("speaker_wavs"):
        return 0
    conditioner = conditioners.section("speaker_wavs")
    conditioner.require(type="tensor")
    return conditioner.section("tensor").integer("dim")


def _parse_conditions(conditioners: Fields) -> tuple[Condition, ...]:
    """`control` is always given its first value. `cfg` is guidance, distilled into the model."""
    found = {n: Condition.read(conditioners, n) for n in ("control", "cfg") if conditioners.has(n)}
    if "control" in found and found["control"].values[0] != "ok":
        conditioners.refuse("control.lut.possible_values", "must start with 'ok'")
    if "cfg" in found and not all(v.replace(".", "", 1).isdecimal() for v in found["cfg"].values):
        conditioners.refuse("cfg.lut.possible_values", "must be numbers")
    return tuple(found.values())


def _parse_fuser(fuser: Fields, conditions: tuple[Condition, ...], voice_dim: int) -> float:
    """Checks that the conditions are used as implemented. Returns the `position_scale`."""
    summed = [condition.name for condition in conditions]
    for key, names in {"sum": summed, "cross": ["speaker_wavs"] if voice_dim else []}.items():
        if sorted(fuser.texts(key) if fuser.has(key) else ()) != sorted(names):
            fuser.refuse(key, f"must be {names}")
    fuser.require_unused("prepend")
    scale = fuser.number("cross_attention_pos_emb_scale", 1)
    return scale if fuser.one_of("cross_attention_pos_emb", False, True) else 0
