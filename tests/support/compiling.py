"""Builds the C kernels as an installation does, with a compiler of the test's choice."""

import os
import subprocess
import sys

from helpers import ROOT


def build_kernels(command, folder):
    """Gives the library's path."""
    compiler = folder / "cc"
    level = os.environ.get("ANTIPHON_TEST_OPTIMISATION", "-O0")  # -O3 takes ten times as long
    compiler.write_text(f'#!/bin/sh\nexec {command} "$@" -g0 {level}\n')
    compiler.chmod(0o755)
    folders = ["--build-lib", folder, "--build-temp", folder]
    build = subprocess.run(
        [sys.executable, "setup.py", "--quiet", "build_ext", *folders],
        cwd=ROOT,
        env=os.environ | {"CC": str(compiler), "LDSHARED": f"{compiler} -shared"},
        capture_output=True,
        text=True,
    )
    libraries = list(folder.rglob("*.so"))
    assert libraries, build.stderr
    return libraries[0]
