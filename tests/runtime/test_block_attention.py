"""The kernels that attend without positions: to shared blocks, and within a frame."""

import pytest
import torch

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import block_attention, depth_attention, native
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, Ring, decode, encode
from antiphon_runtime.kernels.trials import noise
from helpers import decibels
from triton_support import INTERPRETED, placed

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
forms = pytest.mark.parametrize(
    ("precision", "head_dim", "floor"),
    [("float32", 24, 100), ("bfloat16", 8, 35), ("int8", 128, 45)],
)


def assert_attends(kernel, placement, head_dim, floor):
    """Three rows of two steps, which share some blocks and have other lengths."""
    ring, dim = Ring(AttentionShape(1, 2, head_dim, 21, 1e4), 6, placement), 2 * head_dim
    contents = encode(noise(placement, *ring.values.shape), ring.values.dtype)
    for tensor, new in zip(ring.tensors, contents, strict=True):
        tensor.copy_(new)
    blocks, lengths = [[5, 1, 2], [0, 1, 2], [3, 3, 4]], [21, 1, 8]
    queries, expected = noise(placement, 6, dim), []
    for own, length, query in zip(blocks, lengths, queries.view(3, 2, 2, head_dim), strict=True):
        parts = decode(*ring.tensors).float()[:, own, :, :length].unbind(1)
        keys, values = torch.cat(parts, dim=2)
        weights = (query.transpose(0, 1) @ keys.mT / head_dim**0.5).softmax(2)
        expected.append((weights @ values).transpose(0, 1).flatten(1))
    indices = (torch.tensor(numbers, device=placement.device) for numbers in (blocks, lengths))
    found = kernel(ring, *indices, queries, Operand())
    assert decibels(found.cpu(), torch.cat(expected).cpu()) > floor


@forms
def test_the_reference_and_the_c_kernel(two_threads, precision, head_dim, floor):
    placement = Placement(torch.device("cpu"), precision)
    assert_attends(block_attention.attend, placement, head_dim, floor)
    if native.available():
        assert_attends(block_attention.attend_natively, placement, head_dim, 100)


@pytest.mark.parametrize(
    "device", ["cpu"] if INTERPRETED else [pytest.param("cuda", marks=needs_gpu)]
)
@forms
def test_tritons_kernel(device, precision, head_dim, floor):
    from antiphon_runtime.kernels.gpu.block_attention import attend

    assert_attends(attend, placed(device, precision), head_dim, 100)


@pytest.mark.skipif(not native.available(), reason="the C kernels are not built")
@pytest.mark.parametrize(("rows", "head_dim"), [(1, 64), (3, 8)])
def test_the_c_kernel_for_a_frame_equals_its_reference(two_threads, rows, head_dim):
    ours, reference = torch.full((2, 2, rows, 2, 11, head_dim), torch.nan)
    for step, qkv in enumerate(torch.randn(11, rows, 6 * head_dim, generator=torch.manual_seed(0))):
        expected = depth_attention.attend(reference, step, qkv)
        assert decibels(depth_attention.attend_natively(ours, step, qkv), expected) > 100
