"""Checks the options of a `Speak` stream against what the model can do."""

from dataclasses import asdict, replace

from antiphon.errors import InvalidInput
from antiphon.options import check_ranges
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.engine import SlotOptions

_RANGES = {
    "temperature": (0, 100),
    "text_temperature": (0, 100),
    "padding_bonus": (-100, 100),
    "guidance": (0, 100),
}


def parse_options(config: SpeakConfig, model: KyutaiConfig) -> SlotOptions:
    if config.HasField("steps"):
        raise InvalidInput("steps is for Pocket TTS; to make Kyutai TTS faster, lower codebooks")
    check_ranges(config, _RANGES)
    given = {field.name: value for field, value in config.ListFields()}
    if "temperature" in given:
        given.setdefault("text_temperature", config.temperature)
    sampling = {name: given.get(name, usual) for name, usual in asdict(model.sampling).items()}
    options = SlotOptions(Sampling(**sampling), config.padding_bonus)
    guidance = given.get("guidance", model.usual_guidance)
    if (known := model.guidances) is None:
        return replace(options, guidance=guidance)
    rows = [row for row, value in enumerate(known) if abs(value - guidance) < 1e-6]
    if not rows:
        choices = ", ".join(f"{value:g}" for value in known)
        raise InvalidInput(f"this model lacks the guidance {guidance:g}; choose one of {choices}")
    return replace(options, condition=rows[0])


def parse_codebooks(config: SpeakConfig, model: KyutaiConfig) -> int:
    codebooks = config.codebooks if config.HasField("codebooks") else model.codebooks
    if not 1 <= codebooks <= model.codebooks:
        raise InvalidInput(f"codebooks must be from 1 to {model.codebooks}, not {codebooks}")
    return codebooks
