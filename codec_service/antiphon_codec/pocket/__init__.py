"""Pocket TTS's codec: a Mimi with continuous latents in place of codebooks."""
