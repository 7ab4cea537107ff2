"""Tuned operations. Each has a plain PyTorch reference, which is its test and its fallback."""
