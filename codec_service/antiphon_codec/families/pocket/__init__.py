"""Pocket TTS's codec: a Mimi with continuous latents in place of codebooks."""

from antiphon_runtime.serving.family import Family

# It detects nothing itself: the LM's family asks for it by name.
FAMILY = Family("Pocket TTS", lambda _: False, f"{__name__}.served:ServedPocketCodec")
