"""CPU kernels in C, for the work that PyTorch would spread over many passes through memory.

They are built at installation if there is a compiler. Without them, their twins run instead.
"""

import ctypes
import functools
import importlib.util
import os

import torch
from torch import Tensor


@functools.cache
def _library() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"{__name__}._kernels")
    if spec is None or os.environ.get("ANTIPHON_NATIVE") == "0":
        return None
    try:
        return ctypes.CDLL(spec.origin)
    except OSError:  # this torch has no OpenMP runtime to lend
        return None


def available() -> bool:
    return _library() is not None


def matmul_lanes() -> int:
    """The floats in a vector of the matrix product: 16 with AVX-512 VNNI, 8 with AVX2, else 0."""
    library = _library()
    return 0 if library is None else int(library.matmul_lanes())


def call(kernel: str, *arguments: Tensor | int | float | None) -> None:
    """Runs a kernel on contiguous CPU tensors and numbers, with torch's thread count last."""
    values: list[int | float | None] = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            assert argument.is_cpu and argument.is_contiguous()
            argument = argument.data_ptr()
        values.append(argument)
    function = getattr(_library(), kernel)
    if function.argtypes is None:
        kinds = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_int64}
        function.argtypes = [kinds.get(type(a), ctypes.c_void_p) for a in (*arguments, 0)]
    function(*values, torch.get_num_threads())
