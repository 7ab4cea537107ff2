"""Triton's kernels against their twins, on a GPU or in its interpreter, and compiled for an H100.

Triton decides between the two as it is imported, so the interpreter's tests run in a child.
"""

import os
import subprocess
import sys

import pytest
import torch

from antiphon_runtime.kernels import attention, linear
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.placement import Placement
from helpers import decibels

triton = pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICES = ["cpu"] if INTERPRETED else ["cuda"]
runs_here = pytest.mark.skipif(
    not (INTERPRETED or torch.cuda.is_available()), reason="there is no GPU"
)


@pytest.mark.skipif(INTERPRETED, reason="this is the child")
def test_the_kernels_equal_their_twins_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "its_twin"]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


@runs_here
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("precision", "head_dim", "floor"),
    [("float32", 20, 100), ("bfloat16", 64, 35), ("int8", 128, 45)],
)
def test_attention_equals_its_twin(device, precision, head_dim, floor):
    """Slots are out of order and at different places, and one wraps around a ring of two blocks."""
    shape = AttentionShape(1, 2, head_dim, context=70, max_period=1e4, max_steps=3)
    placement = Placement(torch.device(device), precision)
    ours, twin = (attention.AttentionCache(shape, 4, placement) for _ in range(2))
    generator = torch.Generator().manual_seed(0)

    def step(kernel, cache, slots, starts, qkv):
        slots, starts = torch.tensor([slots, starts], device=device)
        return kernel(cache, slots, starts, len(qkv) // len(slots))(
            cache.rings[0], qkv.to(device, copy=True)
        )

    def noise(tokens):
        return torch.randn(tokens, 6 * head_dim, generator=generator)

    history = noise(68)
    for cache in (ours, twin):
        step(attention.MaskedAttention, cache, [3], [0], history)
    for tensor in ours.rings[0].tensors[-1:]:
        tensor[:, 1:3], tensor[:, 0, :, 7:] = torch.nan, torch.nan  # which must not be read
    for done, steps in [(0, 1), (1, 3), (4, 3)]:
        qkv, rows = noise(2 * steps), ([3, 0], [68 + done, done])
        expected = step(attention.MaskedAttention, twin, *rows, qkv)
        assert (
            decibels(step(attention.TritonAttention, ours, *rows, qkv).cpu(), expected.cpu())
            > floor
        )


@runs_here
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 256, 64), (19, 77, 45), (70, 160, 70)])
def test_the_product_equals_its_twin(device, precision, rows, inputs, outputs):
    from antiphon_runtime.kernels.gpu.matmul import TritonLinear

    torch.manual_seed(0)
    x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    weight[:, 3] *= 30
    placement = Placement(torch.device(device), precision)
    result, expected = (
        linear.pack_with(kernel, weight, bias, placement)(x.to(device)).cpu()
        for kernel in (TritonLinear, linear.twin_kernel(placement))
    )
    assert decibels(result, expected) > (100 if INTERPRETED else 42)  # a GPU multiplies bfloat16


def compile_for_h100(kernel, constants, **types):
    from triton.backends.compiler import GPUTarget

    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32")
        for name in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
    return compiled


@pytest.mark.parametrize(("ring", "head_dim"), [("fp32", 64), ("bf16", 128), ("i8", 128)])
def test_attention_compiles_for_sm_90(ring, head_dim):
    from antiphon_runtime.kernels.gpu import attention as gpu

    constants = gpu.constants(AttentionShape(32, 32, head_dim, 3000, 1e4), scaled=ring == "i8")
    types = dict.fromkeys(("out", "qkv", "scales", "rotation"), "*fp32")
    types |= {"ring": f"*{ring}", "slots": "*i64", "starts": "*i64", "pool": "i64"}
    compile_for_h100(gpu.write, constants, **types)
    compile_for_h100(gpu.read, constants | {"KEYS": 64}, **types)


@pytest.mark.parametrize(("rows", "bits"), [(1, 8), (800, 8), (64, 4)])
def test_the_product_compiles_for_sm_90_and_uses_tensor_cores(rows, bits):
    from antiphon_runtime.kernels.gpu import matmul

    weights = (
        {"integers": "*i8", "scales": "*fp32"}
        if bits == 8
        else {"integers": "*u8", "scales": "*bf16"}
    )
    constants = matmul.constants(rows, 4096, bits)
    compiled = compile_for_h100(matmul.multiply, constants, out="*fp32", x="*bf16", **weights)
    assert "mma" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 227 * 1024
