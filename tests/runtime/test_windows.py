"""The native window kernel against its reference, and products over windows."""

import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.linear import pack_linear
from antiphon_runtime.kernels.windows import (
    Window,
    convolve,
    join_signal,
    multiply_windows,
    plain_signal,
)
from antiphon_runtime.scheduling.rows import Rows
from helpers import decibels

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.skipif(not os.environ.get("CI"), reason="outside CI they are optional")
def test_the_native_kernels_are_built():
    assert native.available()


@pytest.mark.skipif(not native.available(), reason="the native kernels are not built")
@given(
    hop=st.integers(1, 6),
    overlap=st.integers(0, 8),
    count=st.sampled_from([1, 2, 5, 300]),
    channels=st.sampled_from([1, 3, 64, 1000]),
    scale=st.sampled_from([1e-6, 1, 200]),
    elu=st.booleans(),
)
def test_signals_and_tails_equal_the_references(hop, overlap, count, channels, scale, elu):
    generator = torch.Generator().manual_seed(0)
    window, slots = Window(hop + overlap, hop, elu=elu), torch.tensor([1, 3])
    tails = torch.randn(4, window.past, channels, generator=generator)
    reference_tails = tails.clone()
    x = scale * torch.randn(2, count * hop, channels, generator=generator)
    result = join_signal(window, tails, Rows(slots), x)
    assert torch.allclose(
        result, plain_signal(window, reference_tails, slots, x), rtol=5e-7, atol=0
    )
    assert torch.allclose(tails, reference_tails, rtol=5e-7, atol=0)


@given(
    size=st.integers(1, 7),
    hop=st.integers(1, 4),
    dilation=st.integers(1, 2),
    count=st.sampled_from([1, 5, 130]),
    channels=st.sampled_from([1, 3, 40]),
)
def test_a_product_over_windows_is_a_convolution(size, hop, dilation, count, channels):
    generator, window = torch.Generator().manual_seed(0), Window(size, min(hop, size), dilation)
    kernel = torch.randn(19, channels, size, generator=generator)
    signal = torch.randn(2, window.past + count * window.hop, channels, generator=generator)
    linear = pack_linear(kernel.mT.flatten(1), None, Placement(torch.device("cpu"), "float32"))
    expected = torch.conv1d(signal.mT, kernel, stride=window.hop, dilation=dilation)
    assert decibels(multiply_windows(linear, window, signal), expected.mT.flatten(0, 1)) > 110


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("time", [5, 500])
def test_a_convolution_activates_its_input_and_adds_its_bias_and_residual(size, time):
    generator, window = torch.Generator().manual_seed(0), Window(size, elu=True)
    shapes = [(19, 6, size), (19,), (2, time, 6), (2, time, 19)]
    kernel, bias, x, residual = (torch.randn(shape, generator=generator) for shape in shapes)
    linear = pack_linear(kernel.mT.flatten(1), bias, Placement(torch.device("cpu"), "float32"))
    tails, rows = torch.zeros(2, window.past, 6), Rows(torch.arange(2))
    expected = torch.conv1d(F.pad(F.elu(x).mT, (window.past, 0)), kernel, bias).mT + residual
    result = convolve(linear, window, tails, rows, x, residual)
    assert decibels(result, expected.flatten(0, 1)) > 110
