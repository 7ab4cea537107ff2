"""The C kernels, as each of the compilers that users have builds them."""

import ctypes
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import linear, native
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.kernels.windows import Window, join_signal
from antiphon_runtime.scheduling.rows import Rows
from compiling import build_kernels
from helpers import decibels

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture(params=["gcc-11", "clang"])
def built(request, tmp_path, monkeypatch):
    """Builds the kernels as an installation does, and has them run in place of the installed."""
    if not shutil.which(request.param) and not os.environ.get("CI"):
        pytest.skip(f"{request.param} is not installed")
    path = build_kernels(request.param, tmp_path)
    library = ctypes.CDLL(path)  # which fails if it wants another OpenMP runtime
    monkeypatch.setattr(native, "_library", lambda: library)


def test_the_kernels_build_and_equal_their_references(built):
    torch.manual_seed(0)
    x, weight = torch.randn(13, 200), torch.randn(500, 200)
    floors = {"float32": 60, "bfloat16": 45, "int16": 60, "int8": 60, "int4": 60}
    for precision, floor in floors.items() if native.matmul_lanes() else ():
        placement = Placement(torch.device("cpu"), precision)
        kernels = (NativeLinear, linear.reference_kernel(placement))
        results = (linear.pack_with(k, weight, None, placement)(x) for k in kernels)
        assert decibels(*results) > floor

    shape, qkv = AttentionShape(1, 2, 32, 9, 1e4, max_steps=7), torch.randn(14, 3 * 64)
    results = []
    for fixed in (False, True):
        cache = AttentionCache(shape, 2, Placement(torch.device("cpu"), "int8"))
        results.append(cache.advance(Rows(torch.arange(2), fixed), 7)(cache.rings[0], qkv.clone()))
    assert decibels(*results) > 50


def test_every_kernel_is_declared_as_its_source_has_it():
    def c_type(parameter):
        numbers = {"int64_t": ctypes.c_int64, "double": ctypes.c_double}
        return ctypes.c_void_p if "*" in parameter else numbers[parameter.split()[0]]

    source = "".join(path.read_text() for path in Path(native.__file__).parent.glob("*.c"))
    prototype = r"\nvoid (?!run_tasks)(\w+)\(([^)]*),\s+int64_t threads\)"
    found = re.findall(prototype, re.sub("//.*", "", source))
    expected = {name: tuple(map(c_type, text.split(","))) for name, text in found}
    assert expected == native.PARAMETERS


@pytest.mark.skipif(not native.available(), reason="the native kernels are not built")
def test_a_wrong_first_call_of_a_kernel_does_not_spoil_the_next(monkeypatch):
    library = ctypes.CDLL(native._library()._name)  # whose kernels have not been called
    monkeypatch.setattr(native, "_library", lambda: library)
    with pytest.raises(TypeError):
        native.call("join_signal", torch.ones(2))
    x, tails, rows = torch.ones(2, 5, 4), torch.zeros(2, 2, 4), Rows(torch.arange(2))
    assert torch.equal(join_signal(Window(3), tails.clone(), rows, x), torch.cat([tails, x], dim=1))
