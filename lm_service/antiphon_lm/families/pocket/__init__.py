"""Pocket TTS: text in, and one latent out for each frame."""

from antiphon_lm.families.pocket.checkpoint import detection
from antiphon_runtime.serving.family import Family

FAMILY = Family(
    "Pocket TTS",
    detection.detect,
    f"{__name__}.served:ServedPocketLm",
    overlaps=True,
    codec="Pocket TTS",
    find_codec=f"{__name__}.checkpoint.codec:find_codec",
    random_shapes=f"{__name__}.random_checkpoints:SHAPES",
    previewer=f"{__name__}.preprocessing:load_previewer",
)
