"""Finds and reads Pocket TTS's checkpoints, in which one file holds the LM and the codec."""
