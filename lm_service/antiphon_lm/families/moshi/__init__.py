"""Moshi and its relatives: dialogue, PersonaPlex, speech-to-text and Hibiki."""

from antiphon_runtime.serving.family import Family

FAMILY = Family(
    "Moshi",
    lambda _: True,
    f"{__name__}.served:ServedMoshi",
    find_codec=f"{__name__}.checkpoint.config:find_codec",
    random_shapes=f"{__name__}.random_checkpoints:SHAPES",
)
