"""Builds the optional native kernels. Everything else is in `pyproject.toml`."""

from setuptools import Extension, setup

KERNELS = "runtime/antiphon_runtime/kernels/native"

setup(
    ext_modules=[
        Extension(
            "antiphon_runtime.kernels.native._kernels",
            sources=[f"{KERNELS}/{name}.c" for name in ("attention", "matmul", "windows")],
            depends=[f"{KERNELS}/simd.h"],
            # OpenMP is not linked in: the kernels take torch's copy, and so share its threads.
            extra_compile_args=["-O3", "-fopenmp", "-fno-trapping-math"],
            optional=True,
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
