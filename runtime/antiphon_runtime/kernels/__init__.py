"""Tuned operations. Each has a plain PyTorch twin that the tests hold it to."""
