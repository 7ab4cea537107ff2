"""The stages of `tools/train_demo.py`. `docs/demo.md` describes the method."""
