"""The packed matrix kernels against their references, and what quantisation does to outliers."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from antiphon.errors import StartupError
from antiphon_lm.backbone.layers import FusedLayer, load_layer_sets
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import linear, native, trials
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.kernels.quantization import quantize, quantize_mixed, quantize_rows
from antiphon_runtime.kernels.quantized_linear import PlainMixedLinear
from helpers import decibels

pytestmark = pytest.mark.usefixtures("two_threads")

SHAPES = [(1, 7, 64), (3, 64, 1), (2, 97, 33), (7, 512, 1536), (130, 2048, 512)]
PRECISIONS = ["float32", "bfloat16", "int16", "int8", "int4"]


@pytest.fixture(params=[16, 8, 0], ids=["avx512", "avx2", "portable"])
def lanes(request, monkeypatch):
    if request.param > native.matmul_lanes():
        pytest.skip("this CPU lacks the instructions")
    monkeypatch.setattr(native, "matmul_lanes", lambda: request.param)
    monkeypatch.setattr(linear, "best_kernel", linear.best_kernel.__wrapped__)
    return request.param


with_native_kernels = pytest.mark.parametrize("lanes", [16, 8], indirect=True)


def operands(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(rows)
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    return [torch.randn(shape, generator=generator) for shape in shapes]


def on_cpu(precision):
    return Placement(torch.device("cpu"), precision)


def pack(weight, precision):
    return linear.pack_linear(weight, None, on_cpu(precision))


def stored_in_8_bits(weight):
    integers, scales = quantize_rows(weight)
    return integers * scales[:, None]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("precision", "to_reference", "to_exact"),
    [("float32", 110, 110), ("bfloat16", 45, 38), ("int8", 65, 35), ("int4", 35, 15)],
)
def test_kernel_agrees_with_its_reference_and_the_exact_product(
    lanes, shape, precision, to_reference, to_exact
):
    (x, weight, bias), placement = operands(*shape), on_cpu(precision)
    if precision == "int8" and not lanes:  # oneDNN's rounding differs from the reference's
        assert decibels(pack(weight, precision)(x), x @ weight.T) > to_exact
        weight = stored_in_8_bits(weight)
    result, reference = (
        linear.pack_with(kernel, weight, bias, placement)(x)
        for kernel in (linear.best_kernel(placement), linear.reference_kernel(placement))
    )
    assert (linear.best_kernel(placement) is NativeLinear) == bool(lanes)
    assert result.dtype == reference.dtype == torch.float32
    assert decibels(result, reference) > to_reference
    assert decibels(result, x.double() @ weight.double().T + bias) > to_exact


@pytest.mark.parametrize("lanes", [16], indirect=True)
@pytest.mark.parametrize("shape", [(1, 64, 1), (9, 192, 33), (7, 512, 1536), (800, 2048, 70)])
def test_with_vnni_inputs_take_8_bits_and_an_outlier_costs_little(lanes, shape):
    x, weight, bias = operands(*shape)
    x[:, 3] *= 30
    result = linear.pack_linear(weight, bias, on_cpu("int8"))(x)
    assert decibels(result, PlainMixedLinear(quantize_mixed(weight), bias)(x)) > 65
    assert decibels(result, x.double() @ weight.double().T + bias) > 38


@pytest.mark.parametrize("shape", [*SHAPES, (1000, 71, 40)])
def test_with_bfloat16_instructions_only_the_operands_are_rounded(shape):
    if not native.multiplies_bfloat16():
        pytest.skip("this CPU lacks the instructions")
    x, weight, bias = operands(*shape)
    exact = x.bfloat16().double() @ weight.bfloat16().double().T + bias
    assert decibels(linear.pack_linear(weight, bias, on_cpu("bfloat16"))(x), exact) > 110


@with_native_kernels
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("inputs", [100, 128])
def test_a_row_gives_the_same_bits_in_a_batch_of_any_size(lanes, precision, inputs):
    x, weight, _ = operands(20, inputs, 70)
    kernel = pack(weight, precision)
    alone = torch.cat([kernel(row) for row in x.split(1)])
    for rows in range(2, 21):
        assert torch.equal(kernel(x[:rows]), alone[:rows])


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_the_largest_values_do_not_overflow_a_long_row(lanes, precision):
    signs = torch.tensor([[1.0], [-1.0]])
    weight = signs * torch.ones(2, 16384)
    weight[:, ::32] *= -1  # so that the others take the largest 4-bit value
    x = signs * torch.ones(2, 16384)
    assert decibels(pack(weight, precision)(x), x @ weight.T) > 40


@with_native_kernels
@pytest.mark.parametrize("precision", ["float32", "int8", "int4"])
def test_a_fused_layer_equals_its_parts(lanes, monkeypatch, precision):
    shapes = {"self_attn.in_proj_weight": (120, 40), "self_attn.out_proj.weight": (40, 40)}
    shapes |= {"g.linear_in.weight": (140, 40), "g.linear_out.weight": (40, 70)}
    torch.manual_seed(0)
    tensors = {name: torch.randn(s) for name, s in shapes.items()}
    tensors |= {f"norm{n}.alpha": torch.rand(1, 1, 40) for n in (1, 2)}
    tensors["g.linear_in.weight"][:, 3] *= 20
    weights, x = Weights(tensors.get, on_cpu(precision)), 3 * torch.randn(6, 40)
    (fused,) = load_layer_sets(weights, ["g"], 1e-5)
    monkeypatch.setattr(linear, "best_kernel", linear.reference_kernel)
    (plain,) = load_layer_sets(weights, ["g"], 1e-5)
    assert isinstance(fused, FusedLayer) and not isinstance(plain, FusedLayer)
    assert decibels(*(layer(x, lambda qkv: F.tanh(qkv[:, ::3])) for layer in (fused, plain))) > 60


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantised_rows_do_not_affect_each_other(lanes, precision):
    x, weight, _ = operands(4, 256, 64)
    x[1] *= 1e6
    x[2] = 0
    x[3] = torch.nan
    kernel = pack(weight, precision)
    assert decibels(kernel(x)[0], kernel(x[:1])[0]) > 110
    assert kernel(x)[2].abs().max() < 1e-20


@pytest.mark.parametrize(("precision", "floor"), [("int8", 35), ("int4", 19)])
def test_outlier_channels_do_not_swamp_the_rest(precision, floor):
    """The outliers meet zeros, so each result is made of the ordinary channels alone."""
    x, weight, _ = operands(4, 1024, 256)
    x[:, 5], weight[:, 5] = 300, 0
    assert decibels(pack(weight, precision)(x), x @ weight.T) > floor
    x[:, 7::32] = 0
    weight[:, 7::32] *= 50
    assert decibels(pack(weight, precision)(x), x @ weight.T) > floor
    weight[9] *= 1000
    assert decibels(pack(weight, precision)(x)[:, 10:], (x @ weight.T)[:, 10:]) > floor


def test_weights_that_were_stored_in_8_bits_are_not_rounded_again(lanes):
    x, weight, _ = operands(3, 300, 200)
    weight = stored_in_8_bits(weight * torch.linspace(0.2, 2, 300))
    assert torch.equal(quantize(weight, 8).widened(), weight)
    assert decibels(pack(weight, "int8")(x), x @ weight.T) > 70


@pytest.mark.parametrize(("precision", "gain"), [("int8", 18), ("int4", 15)])
def test_a_head_keeps_more_bits_than_other_matrices(lanes, precision, gain):
    x, weight, _ = operands(3, 256, 200)
    head, exact = linear.pack_head(weight, on_cpu(precision)), x @ weight.T
    assert decibels(head(x), exact) > decibels(pack(weight, precision)(x), exact) + gain


@with_native_kernels
@pytest.mark.parametrize("shape", [*SHAPES, (1000, 70, 40)])
def test_16_bit_integers_are_near_exact_and_cannot_overflow(lanes, shape):
    x, weight, bias = operands(*shape)
    x[0] = weight[0] * 1e4  # parallel vectors give the largest sum
    product = linear.pack_linear(weight, bias, on_cpu("int16"))
    assert min(map(decibels, product(x), x @ weight.T + bias)) > 60
    assert torch.equal(product(0 * x), bias.expand(len(x), -1))


@pytest.mark.parametrize("lanes", [0], indirect=True)
def test_16_bit_integers_are_refused_without_the_c_kernels(lanes):
    with pytest.raises(StartupError, match="int16 needs the C kernels"):
        pack(torch.ones(4, 4), "int16")


@with_native_kernels
def test_float32_from_a_bfloat16_checkpoint_gives_the_same_bits(lanes):
    x, weight, _ = operands(7, 100, 70)
    stored = weight.bfloat16()
    assert torch.equal(pack(stored, "float32")(x), pack(stored.float(), "float32")(x))


@pytest.mark.parametrize("lanes", [8], indirect=True)
def test_a_kernel_that_disagrees_gives_way_to_the_next_and_says_so_once(lanes, monkeypatch, caplog):
    trials.warn_of_fallback.cache_clear()
    monkeypatch.setattr(NativeLinear, "__call__", lambda self, x: x * 0)
    assert [linear.best_kernel(on_cpu("float32")) for _ in range(2)] == [linear.PackedLinear] * 2
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "the C matrix product" in record.message


@pytest.mark.parametrize(
    ("spec", "switch", "reason"),
    [
        (None, "0", "ANTIPHON_NATIVE"),
        (None, "", "not built"),
        (pytest.__spec__, "", "do not load"),
        (torch._C.__spec__, "", "another version"),
    ],
)
def test_missing_c_kernels_say_why(monkeypatch, caplog, spec, switch, reason):
    trials.warn_of_fallback.cache_clear()
    monkeypatch.setenv("ANTIPHON_NATIVE", switch)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: spec)
    monkeypatch.setattr(native, "_load", native._load.__wrapped__)
    assert native._library.__wrapped__() is None
    assert reason in caplog.text and reason in native.why_missing()


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX512", reason="it needs AVX-512 to turn off"
)
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE"])
def test_kernels_hold_on_cpus_without_vnni_or_bfloat16(instructions):
    torch_level = {"AVX2": {"ATEN_CPU_CAPABILITY": "avx2"}}.get(instructions, {})
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            __file__,
            "-k",
            "agrees_with_its_reference and portable",
        ],
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions} | torch_level,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
