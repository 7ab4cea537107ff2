"""Regenerates `antiphon.v1` from `protos/`. Run it as `make protos`, which pins the compiler."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def compile_protos(*outputs: str) -> None:
    """Runs protoc on every proto of the contract, with the given output flags."""
    folder = ROOT / "protos"
    sources = sorted(str(path) for path in folder.rglob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={folder}"]
    subprocess.run([*protoc, *outputs, *sources], check=True)


if __name__ == "__main__":
    compile_protos(
        *(f"--{kind}_out={ROOT / 'client'}" for kind in ("python", "pyi", "grpc_python"))
    )
