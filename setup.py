"""Builds the optional native kernels. Everything else is in `pyproject.toml`."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("runtime/antiphon_runtime/kernels/native")

setup(
    ext_modules=[
        Extension(
            "antiphon_runtime.kernels.native._kernels",
            sources=sorted(map(str, KERNELS.glob("*.c"))),
            depends=sorted(map(str, KERNELS.glob("*.h"))),
            # OpenMP is not linked in: the kernels take torch's copy, and so share its threads.
            extra_compile_args=["-O3", "-fopenmp", "-fno-trapping-math", "-Wno-psabi"],
            optional=True,
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
