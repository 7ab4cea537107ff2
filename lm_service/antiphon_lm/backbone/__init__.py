"""Kyutai's temporal and depth transformers, which Moshi's relatives and Kyutai TTS share."""
