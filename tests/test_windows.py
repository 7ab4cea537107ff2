"""The native window kernel against its twin."""

import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.windows import Window, plain_windows, take_windows
from antiphon_runtime.rows import Rows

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
def test_windows_and_tails_equal_the_twins(hop, overlap, count, channels, scale, elu):
    generator = torch.Generator().manual_seed(0)
    window, slots = Window(hop + overlap, hop, elu=elu), torch.tensor([1, 3])
    tails = torch.randn(4, window.past, channels, generator=generator)
    twin_tails = tails.clone()
    x = scale * torch.randn(2, count * hop, channels, generator=generator)
    result = take_windows(window, tails, Rows(slots), x)
    assert torch.allclose(result, plain_windows(window, twin_tails, slots, x), rtol=5e-7, atol=0)
    assert torch.allclose(tails, twin_tails, rtol=5e-7, atol=0)
