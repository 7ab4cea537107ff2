"""The contenders of `tools/benchmark.py`. Each runs in a fresh process, and is timed per frame."""
