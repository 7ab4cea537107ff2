"""Encodes a folder of WAV files under Ray Data, against any number of codec replicas.

python examples/ray_encode.py CALLS OUTPUT host-a:50051,host-b:50051
"""

import sys
from pathlib import Path

import pyarrow as pa
import ray

from antiphon import Codec


class Encoder:
    """Each of Ray's workers reads its own files, and spreads them over all the replicas."""

    def __init__(self, replicas: str) -> None:
        self.codec = Codec(replicas)

    def __call__(self, rows: pa.Table) -> pa.Table:
        encoded = self.codec.encode_many(rows["path"].to_pylist(), codebooks=8, split=True)
        return rows.append_column("codes", pa.array([codes.tolist() for codes in encoded]))


if __name__ == "__main__":
    calls, output, replicas = sys.argv[1:]
    paths = [{"path": str(path)} for path in sorted(Path(calls).resolve().rglob("*.wav"))]
    ray.data.from_items(paths).map_batches(
        Encoder,
        fn_constructor_args=[replicas],
        batch_size=128,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=0.5,  # as the replicas do the arithmetic
    ).write_parquet(str(Path(output).resolve()))
