"""Checks the options of a `Speak` stream against what the model can do."""

from dataclasses import replace
from typing import Any

from antiphon.errors import InvalidInput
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
    for name, (least, most) in _RANGES.items():
        if not least <= (value := getattr(config, name)) <= most:
            raise InvalidInput(f"{name} must be from {least} to {most}, not {value:g}")
    options = SlotOptions(_parse_sampling(config, model.sampling), config.padding_bonus)
    guidance = _given(config, "guidance", model.usual_guidance)
    if (known := model.guidances) is None:
        return replace(options, guidance=guidance)
    rows = [row for row, value in enumerate(known) if abs(value - guidance) < 1e-6]
    if not rows:
        choices = ", ".join(f"{value:g}" for value in known)
        raise InvalidInput(f"this model lacks the guidance {guidance:g}; choose one of {choices}")
    return replace(options, condition=rows[0])


def parse_codebooks(config: SpeakConfig, model: KyutaiConfig) -> int:
    codebooks: int = _given(config, "codebooks", model.codebooks)
    if not 1 <= codebooks <= model.codebooks:
        raise InvalidInput(f"codebooks must be from 1 to {model.codebooks}, not {codebooks}")
    return codebooks


def _parse_sampling(config: SpeakConfig, usual: Sampling) -> Sampling:
    text_temperature = _given(config, "temperature", usual.text_temperature)
    return Sampling(
        temperature=_given(config, "temperature", usual.temperature),
        text_temperature=_given(config, "text_temperature", text_temperature),
        top_k=_given(config, "top_k", usual.top_k),
        text_top_k=_given(config, "text_top_k", usual.text_top_k),
    )


def _given(config: SpeakConfig, name: Any, default: Any) -> Any:
    return getattr(config, name) if config.HasField(name) else default
