"""CPU kernels in C, for the work that PyTorch would spread over many passes through memory.

They are built at installation if there is a compiler. Without them, their references run instead.
"""

import ctypes
import functools
import importlib.util
import os

import torch
from torch import Tensor

from antiphon_runtime.kernels.trials import warn_of_fallback

_INTERFACE_VERSION = 4  # as in `tasks.c`
_POINTER, _INTEGER = (ctypes.c_void_p,), (ctypes.c_int64,)
# Each kernel's, before the thread count. ctypes cuts an undeclared argument to 32 bits.
PARAMETERS: dict[str, tuple[type, ...]] = {
    "attend": 7 * _POINTER + 9 * _INTEGER,
    "attend_in_frame": 3 * _POINTER + 5 * _INTEGER,
    "attend_to_blocks": 6 * _POINTER + 8 * _INTEGER,
    "find_codes": 5 * _POINTER + 2 * _INTEGER,
    "join_signal": 4 * _POINTER + 4 * _INTEGER,
    "multiply": 5 * _POINTER + 5 * _INTEGER + (ctypes.c_double,),
}


@functools.cache
def _load() -> ctypes.CDLL | str:
    """The kernels, or why they are missing."""
    if os.environ.get("ANTIPHON_NATIVE") == "0":
        return "ANTIPHON_NATIVE is 0"
    if (spec := importlib.util.find_spec(f"{__name__}._kernels")) is None:
        return "they were not built; install again with GCC or clang at hand"
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:  # they use torch's OpenMP runtime, and this torch has none
        return f"they do not load: {error}"
    if getattr(library, "interface_version", int)() != _INTERFACE_VERSION:
        return "they were built from another version of the source; install again"
    return library


def why_missing() -> str:
    """Why the kernels do not run here, or nothing if they do."""
    return loaded if isinstance(loaded := _load(), str) else ""


@functools.cache
def _library() -> ctypes.CDLL | None:
    if isinstance(loaded := _load(), str):
        warn_of_fallback("each of the C kernels", loaded)
        return None
    return loaded


def available() -> bool:
    return _library() is not None


def matmul_lanes() -> int:
    """The floats in the matrix product's vectors: 16 (AVX-512 VNNI), 8 (AVX2), 4 (NEON) or 0."""
    if (library := _library()) is None:
        return 0
    if not (lanes := int(library.matmul_lanes())):
        warn_of_fallback("the C matrix product", "it needs AVX2, or Arm's dot products")
    return lanes


def multiplies_bfloat16() -> bool:
    """Whether the matrix product has this CPU's own instructions for bfloat16."""
    library = _library()
    return library is not None and matmul_lanes() == 16 and bool(library.multiplies_bfloat16())


def call(kernel: str, *arguments: Tensor | int | float | None) -> None:
    """Runs a kernel on contiguous CPU tensors and numbers, with torch's thread count last."""
    function = getattr(_library(), kernel)
    if function.argtypes is None:
        function.argtypes = PARAMETERS[kernel] + _INTEGER
    values = [_address(value) if isinstance(value, Tensor) else value for value in arguments]
    function(*values, torch.get_num_threads())


def _address(tensor: Tensor) -> int:
    assert tensor.is_cpu and tensor.is_contiguous()
    return tensor.data_ptr()
