"""The C kernels, cross-compiled for Arm and run under QEMU, against their references."""

import os
import shutil
import subprocess

import pytest
import torch
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import (
    block_attention,
    depth_attention,
    linear,
    native,
    trials,
    windows,
)
from antiphon_runtime.kernels.activations import gated_silu
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.codebooks import NativeSearch
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, Ring, encode
from antiphon_runtime.scheduling.rows import Rows
from compiling import build_kernels
from emulated_arm import emulate
from helpers import ROOT, decibels

pytestmark = pytest.mark.usefixtures("two_threads")

COMPILER = os.environ.get("ANTIPHON_TEST_ARM_CC", "clang --target=aarch64-linux-gnu")
TOOLS = [COMPILER.split()[0], "aarch64-linux-gnu-ld", "qemu-aarch64"]
FLOORS = {"float32": 110, "bfloat16": 110, "int16": 70, "int8": 80, "int4": 80}  # dB
every_format = pytest.mark.parametrize("precision", FLOORS)
every_cache = pytest.mark.parametrize(
    ("precision", "floor"), [("float32", 100), ("bfloat16", 35), ("int8", 35)]
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The driver and the kernels."""
    if not all(map(shutil.which, TOOLS)) and not os.environ.get("CI"):
        pytest.skip(f"it needs {', '.join(TOOLS)}")
    folder, source = tmp_path_factory.mktemp("arm"), ROOT / "tests" / "support" / "arm_driver.c"
    subprocess.run([*COMPILER.split(), source, "-rdynamic", "-o", folder / "driver"], check=True)
    return folder / "driver", build_kernels(COMPILER, folder)


@pytest.fixture
def cpu():
    return "neoverse-n1"  # as in Graviton 2, which is among the first with dot products


@pytest.fixture(autouse=True)
def arm(programs, cpu, monkeypatch):
    torch.manual_seed(0)
    with emulate(*programs, cpu) as kernels:
        monkeypatch.setattr(native, "_library", lambda: kernels)
        monkeypatch.setattr(native, "call", kernels.call)
        monkeypatch.setattr(linear, "best_kernel", linear.best_kernel.__wrapped__)
        yield kernels


def on_cpu(precision):
    return Placement(torch.device("cpu"), precision)


def with_reference(weight, bias, precision):
    """The C product, and one that has the same weights but rounds no input."""
    kernel = linear.pack_with(NativeLinear, weight, bias, placement := on_cpu(precision))
    if precision == "bfloat16":
        weight, placement = weight.bfloat16(), on_cpu("float32")
    return kernel, linear.pack_with(linear.reference_kernel(placement), weight, bias, placement)


@every_format
def test_the_product_passes_its_trial_at_start_up(precision):
    assert native.matmul_lanes() == 4
    assert linear.best_kernel(on_cpu(precision)) is NativeLinear


@every_format
@pytest.mark.parametrize("shape", [(1, 7, 64), (3, 64, 1), (2, 97, 33), (7, 300, 70), (800, 9, 5)])
def test_the_product_equals_its_reference(precision, shape):
    rows, inputs, outputs = shape
    x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    products = with_reference(weight, bias, precision)
    assert decibels(*(product(x) for product in products)) > FLOORS[precision]


@every_format
def test_a_row_gives_the_same_bits_in_a_batch_of_any_size(precision):
    x, (kernel, _) = torch.randn(11, 70), with_reference(torch.randn(13, 70), None, precision)
    alone = torch.cat([kernel(row) for row in x.split(1)])
    for rows in range(2, 12):
        assert torch.equal(kernel(x[:rows]), alone[:rows])


@every_format
def test_the_largest_values_do_not_overflow_and_a_nan_spoils_no_other_row(precision):
    weight = torch.tensor([[1.0], [-1.0]]) * torch.ones(2, 4096)
    weight[:, ::32] *= -1  # so that the others take the largest 4-bit value
    kernel, reference = with_reference(weight, None, precision)
    result = kernel(torch.cat([weight, torch.full((1, 4096), torch.nan)]))
    assert decibels(result[:2], reference(weight)) > 60


@every_format
def test_the_product_folds_in_a_norm_a_gate_and_a_residual(precision):
    x, scales, residual = torch.randn(3, 80), torch.rand(40), torch.randn(3, 130)
    kernel, reference = with_reference(torch.randn(130, 40), None, precision)
    gated = kernel.plus_residual(residual, x, gated=True)
    assert decibels(gated, reference(gated_silu(x)) + residual) > FLOORS[precision]
    normed = kernel.after_norm(x := x[:, :40].clone(), scales * kernel.column_scales, eps=0.1)
    assert decibels(normed, reference(F.rms_norm(x, [40], scales, 0.1))) > FLOORS[precision]


@pytest.mark.parametrize("size", [1, 3])
def test_a_convolution_equals_torchs(arm, size):
    window, weight, x = (
        windows.Window(size, elu=True),
        torch.randn(9, 6, size),
        torch.randn(2, 50, 6),
    )
    kernel, _ = with_reference(weight.mT.flatten(1), None, "float32")
    tails, rows = torch.zeros(2, window.past, 6), Rows(torch.arange(2))
    expected = torch.conv1d(F.pad(F.elu(x).mT, (window.past, 0)), weight).mT.flatten(0, 1)
    assert decibels(windows.convolve(kernel, window, tails, rows, x, None), expected) > 110
    assert ("join_signal" in arm.called) == (size > 1)


def test_the_search_finds_the_nearest_centroids():
    centroids, x = torch.randn(3, 50, 20), torch.randn(9, 20)
    for book, codes in zip(centroids, NativeSearch(centroids)(x, 3), strict=True):
        assert torch.equal(codes, torch.cdist(x.double(), book.double()).argmin(1))
        x = x - book[codes]


@every_cache
def test_attention_over_a_ring_equals_its_reference(arm, precision, floor):
    shape = AttentionShape(1, 4, 24, context=9, max_period=1e4, max_steps=7, group=2)
    caches = {fixed: AttentionCache(shape, 3, on_cpu(precision)) for fixed in (False, True)}
    for steps in (7, 1, 2, 7):
        qkv = torch.randn(2 * steps, 8 * 24)
        results = [
            cache.advance(Rows(torch.tensor([2, 0]), fixed), steps)(cache.rings[0], qkv.clone())
            for fixed, cache in caches.items()
        ]
        assert decibels(*results) > floor
    assert arm.called == {"attend"}


@every_cache
def test_attention_to_blocks_equals_its_reference(precision, floor):
    ring = Ring(AttentionShape(1, 2, 16, 11, 1e4), 4, on_cpu(precision))
    contents = encode(torch.randn(ring.values.shape), ring.values.dtype)
    for tensor, new in zip(ring.tensors, contents, strict=True):
        tensor.copy_(new)
    inputs = (ring, torch.tensor([[3, 1], [0, 1]]), torch.tensor([11, 2]), torch.randn(4, 32))
    kernels = (block_attention.attend_natively, block_attention.attend)
    assert decibels(*(kernel(*inputs, Operand()) for kernel in kernels)) > floor


def test_attention_in_a_frame_equals_its_reference():
    ours, reference = torch.full((2, 2, 3, 2, 10, 8), torch.nan)
    for step, qkv in enumerate(torch.randn(10, 3, 48)):
        expected = depth_attention.attend(reference, step, qkv)
        assert decibels(depth_attention.attend_natively(ours, step, qkv), expected) > 100


@pytest.mark.parametrize("cpu", ["cortex-a72"])  # as in the Raspberry Pi 4
def test_a_cpu_without_dot_products_loses_only_the_matrix_product(arm, caplog):
    trials.warn_of_fallback.cache_clear()
    assert linear.best_kernel(on_cpu("float32")) is not NativeLinear
    assert "dot products" in caplog.text
    test_attention_over_a_ring_equals_its_reference(arm, "int8", 35)
