"""Kyutai TTS's architecture, as its `config.json` gives it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from antiphon.frames import FRAME_RATE
from antiphon_lm.families.moshi.checkpoint.config import LmConfig, refuse_other_architectures
from antiphon_lm.families.moshi.checkpoint.kinds import Kind
from antiphon_lm.families.moshi.network.sampling import Sampling
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.kernels.ring import AttentionShape

SPEAKER_SLOTS = 5  # in the sequence that the model attends to; a dialogue fills two
LONGEST_EMBEDDING = 125  # frames of a voice, which is the 10 s that the model was trained on
_TEMPERATURE, _GUIDANCE = 0.6, 2.0


@dataclass(frozen=True)
class TextToSpeech(Kind):
    """The kind of Moshi model that speaks every codebook, and hears none."""

    hears = False

    def spoken_codebooks(self, depth_steps: int, codebooks: int) -> int:
        return depth_steps


@dataclass(frozen=True)
class Condition:
    """A table with a row for each value. A row is projected, and added to every step's input."""

    name: str
    shape: tuple[int, int]
    values: tuple[str, ...]


@dataclass(frozen=True)
class KyutaiConfig:
    """Moshi's architecture, and what Kyutai TTS adds to it."""

    lm: LmConfig
    sig: str  # with the epoch, it names the weights that a voice suits
    epoch: int
    audio_delay: int  # steps by which the audio trails the text, beside each codebook's own delay
    words_ahead: int  # how far the second text stream looks ahead
    text_classes: int  # of the text head, which only has to tell "next word" from padding
    voice_dim: int  # of a voice's embedding; 0 if a voice is a recording that the speech continues
    position_scale: float  # of the sinusoid that is added to the voices
    control: Condition | None  # always given its first value
    guidance: Condition | None  # set if guidance was distilled into the model

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        fields = Fields(values, source)
        fields.require(model_type="tts")
        if not fields.one_of("demux_second_stream", False, True):
            fields.refuse("demux_second_stream", "must be true")
        fields.one_of("kv_repeat", 1)
        timing, identity = fields.section("tts_config"), fields.section("model_id")
        timing.require_unused("multistream")
        audio_delay = int(FRAME_RATE * timing.number("audio_delay", least=1 / FRAME_RATE))
        words_ahead = timing.integer("second_stream_ahead")
        sig, epoch = identity.text("sig"), identity.integer("epoch", least=0)
        text_classes = fields.integer("text_card_out", values.get("text_card"), least=4)
        conditioners, fuser = fields.section("conditioners"), fields.section("fuser")
        voice_dim = _parse_voice_dim(conditioners)
        control, guidance = (_parse_condition(conditioners, name) for name in ("control", "cfg"))
        position_scale = _parse_fuser(fuser, [c.name for c in (control, guidance) if c], voice_dim)
        if fields.one_of("cross_attention", False, True) != bool(voice_dim):
            fields.refuse("cross_attention", "must go with the conditioner speaker_wavs")
        sampling = _parse_sampling(fields.section("lm_gen_config"))
        if values.get("dep_q") != values.get("n_q"):
            fields.refuse("dep_q", "must equal n_q")
        only_digits = identity.one_of("knows_only_digits", False, True)
        lm = LmConfig.read(fields, TextToSpeech())
        lm = replace(lm, sampling=sampling, knows_only_digits=only_digits)
        refuse_other_architectures(fields)
        timings, voices = (audio_delay, words_ahead, text_classes), (voice_dim, position_scale)
        return cls(lm, sig, epoch, *timings, *voices, control, guidance)

    @property
    def codebooks(self) -> int:
        return self.lm.spoken_codebooks

    @property
    def lead(self) -> int:
        """How many steps after step n frame n is complete."""
        return self.audio_delay + max(self.lm.delays)

    @property
    def rows_per_caller(self) -> int:
        """A model with no conditions is guided by a second row, which has no text and no voice."""
        return 1 if self.voice_dim or self.control or self.guidance else 2

    @property
    def guidances(self) -> list[float] | None:
        """The values that guidance may have, by their rows. None if a second row allows any."""
        if self.rows_per_caller == 2:
            return None
        return [float(value) for value in self.guidance.values] if self.guidance else [1.0]

    @property
    def usual_guidance(self) -> float:
        known = self.guidances
        return _GUIDANCE if known is None or _GUIDANCE in known else known[0]

    @property
    def voice_shape(self) -> AttentionShape:
        """The shape of one speaker slot's keys and values."""
        stack = self.lm.temporal
        sizes = (stack.layers, stack.heads, stack.dim // stack.heads)
        return AttentionShape(*sizes, LONGEST_EMBEDDING, self.lm.max_period)


def _parse_voice_dim(conditioners: Fields) -> int:
    if not conditioners.has("speaker_wavs"):
        return 0
    conditioner = conditioners.section("speaker_wavs")
    conditioner.require(type="tensor")
    return conditioner.section("tensor").integer("dim")


def _parse_condition(conditioners: Fields, name: str) -> Condition | None:
    if not conditioners.has(name):
        return None
    conditioner = conditioners.section(name)
    conditioner.require(type="lut")
    table = conditioner.section("lut")
    table.require(tokenizer="noop")
    values, bins = table.texts("possible_values"), table.integer("n_bins")
    if not 1 <= len(values) <= bins:
        table.refuse("possible_values", f"must have 1 to n_bins = {bins} entries")
    if name == "control" and values[0] != "ok":
        table.refuse("possible_values", "must start with 'ok'")
    if name == "cfg" and not all(value.replace(".", "", 1).isdecimal() for value in values):
        table.refuse("possible_values", "must be numbers")
    return Condition(name, (bins + 1, table.integer("dim")), values)


def _parse_fuser(fuser: Fields, summed: list[str], voice_dim: int) -> float:
    """Checks that the conditions are used in the one way that is implemented."""
    for key, names in {"sum": summed, "cross": ["speaker_wavs"] if voice_dim else []}.items():
        if sorted(fuser.texts(key) if fuser.has(key) else ()) != sorted(names):
            fuser.refuse(key, f"must be {names}")
    fuser.require_unused("prepend")
    scale = fuser.number("cross_attention_pos_emb_scale", 1)
    return scale if fuser.one_of("cross_attention_pos_emb", False, True) else 0


def _parse_sampling(fields: Fields) -> Sampling:
    return Sampling(
        temperature=fields.number("temp", _TEMPERATURE),
        text_temperature=fields.number("text_temp", _TEMPERATURE),
        top_k=fields.integer("top_k", 250, least=0),
        text_top_k=fields.integer("top_k_text", 25, least=0),
    )
