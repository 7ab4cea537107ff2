"""Kyutai TTS: text in, and Mimi's codes out."""

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.hub_errors import HubError
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.serving.family import Family
from antiphon_runtime.settings import Settings


def _detect(settings: Settings) -> bool:
    try:
        return Manifest.open(settings.model, settings.overrides).kind == "tts"
    except HubError:  # were the hub to recover, another family would take the checkpoint
        raise
    except StartupError:  # the family that takes any checkpoint will report it
        return False


FAMILY = Family(
    "Kyutai TTS",
    _detect,
    f"{__name__}.served:ServedKyutaiTts",
    random_shapes=f"{__name__}.random_checkpoints:SHAPES",
    previewer=f"{__name__}.preview:load_previewer",
)
