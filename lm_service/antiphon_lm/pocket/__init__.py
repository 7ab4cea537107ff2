"""Pocket TTS: text in, and one latent out for each frame."""
