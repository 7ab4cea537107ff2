"""Builds the optional native kernels. Everything else is in `pyproject.toml`."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("runtime/antiphon_runtime/kernels/native")
# No OpenMP runtime is linked in: the kernels take torch's, and so share its threads.
FLAGS = ["-O3", "-g0", "-fopenmp-simd", "-ffp-contract=fast", "-fno-trapping-math", "-Wno-psabi"]

setup(
    ext_modules=[
        Extension(
            "antiphon_runtime.kernels.native._kernels",
            sources=sorted(map(str, KERNELS.glob("*.c"))),
            depends=sorted(map(str, KERNELS.glob("*.h"))),
            extra_compile_args=FLAGS,
            libraries=["m"],
            optional=True,
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
