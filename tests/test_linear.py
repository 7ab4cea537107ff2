"""The packed matrix kernels against their twins."""

import os
import subprocess
import sys

import pytest
import torch

from antiphon_runtime.kernels import linear
from antiphon_runtime.placement import Placement
from helpers import decibels

SHAPES = [(1, 7, 64), (3, 64, 1), (2, 97, 33), (16, 512, 1536), (130, 2048, 512)]


def operands(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(rows)
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    return [torch.randn(shape, generator=generator) for shape in shapes]


def pack(weight, bias, precision):
    return linear.pack_linear(weight, bias, Placement(torch.device("cpu"), precision))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("precision", "to_twin", "to_exact"),
    [("float32", 110, 110), ("bfloat16", 45, 38), ("int8", 65, 35)],
)
def test_kernel_agrees_with_its_twin_and_the_exact_product(
    monkeypatch, shape, precision, to_twin, to_exact
):
    x, weight, bias = operands(*shape)
    result = pack(weight, bias, precision)(x)
    monkeypatch.setattr(linear, "onednn_runs", lambda _: False)
    twin = pack(weight, bias, precision)
    assert isinstance(twin, linear.PlainLinear | linear.PlainInt8Linear)
    assert result.dtype == twin(x).dtype == torch.float32
    assert decibels(result, twin(x)) > to_twin
    assert decibels(result, x.double() @ weight.double().T + bias) > to_exact


def test_int8_rows_do_not_affect_each_other():
    x, weight, _ = operands(4, 256, 64)
    x[1] *= 1e6
    x[2] = 0
    x[3] = torch.nan
    kernel = pack(weight, None, "int8")
    assert decibels(kernel(x)[0], kernel(x[:1])[0]) > 110
    assert kernel(x)[2].abs().max() < 1e-20


def test_an_outlier_channel_does_not_swamp_int8_activations():
    x, weight, _ = operands(4, 1024, 256)
    x[:, 5], weight[:, 5] = 300, 0  # so the result is made of the small channels alone
    assert decibels(pack(weight, None, "int8")(x), x @ weight.T) > 35


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE"])
def test_kernels_hold_on_cpus_without_vnni_or_bfloat16(instructions):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", "agrees_with_its_twin"],
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
