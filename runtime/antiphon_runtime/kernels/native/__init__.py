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


def call(kernel: str, *arguments: Tensor | int) -> None:
    """Runs a kernel on contiguous CPU tensors and integers, with torch's thread count last."""
    values: list[ctypes.c_void_p | ctypes.c_int64] = []
    for argument in (*arguments, torch.get_num_threads()):
        if isinstance(argument, int):
            values.append(ctypes.c_int64(argument))
        else:
            assert argument.is_cpu and argument.is_contiguous()
            values.append(ctypes.c_void_p(argument.data_ptr()))
    getattr(_library(), kernel)(*values)
