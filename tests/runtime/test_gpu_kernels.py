"""Triton's kernels against their references, on a GPU or in its interpreter."""

import itertools
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.backbone.sampling import Sampler
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_lm.families.moshi.random_checkpoints import SMALL_MOSHI
from antiphon_lm.random_weights import RandomTensors
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import activations, depth_attention, embedding, linear, trials
from antiphon_runtime.kernels.attention import AttentionCache, MaskedAttention
from antiphon_runtime.kernels.operand import Operand
from antiphon_runtime.kernels.ring import AttentionShape, encode
from antiphon_runtime.kernels.trials import noise
from antiphon_runtime.layers import plain as plain_layers
from antiphon_runtime.layers.transformer import GpuLayer, run_stack
from antiphon_runtime.scheduling.rows import Rows
from helpers import decibels
from triton_support import EVERY_CARD, INTERPRETED, assert_passes_in_the_interpreter, placed

# isort: split
from antiphon_runtime.kernels.gpu import activations as gpu_activations
from antiphon_runtime.kernels.gpu import depth_attention as gpu_depth_attention
from antiphon_runtime.kernels.gpu import embedding as gpu_embedding
from antiphon_runtime.kernels.gpu.attention import TritonAttention
from antiphon_runtime.kernels.gpu.matmul import TritonLinear
from antiphon_runtime.kernels.gpu.sampling import TritonSampler
from stand_in_gpu import forget_kernels

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
devices = pytest.mark.parametrize(
    "device", ["cpu"] if INTERPRETED else [pytest.param("cuda", marks=needs_gpu)]
)
forms = pytest.mark.parametrize("form", ["float32", "bfloat16", "int8", "int4 on a T4"])


@pytest.mark.skipif(INTERPRETED, reason="this is the child")
def test_the_kernels_equal_their_references_in_the_interpreter():
    assert_passes_in_the_interpreter(__file__, Path(__file__).with_name("test_block_attention.py"))


def assert_close(result, expected, floor=None):
    """By default, to the rounding of its type."""
    assert result.dtype == expected.dtype
    floor = floor or (100 if result.dtype == torch.float32 else 45)
    assert decibels(result.float().cpu(), expected.float().cpu()) > floor


@devices
@pytest.mark.parametrize(
    ("form", "head_dim", "floor"),
    [("float32", 20, 100), ("bfloat16", 64, 35), ("int8", 128, 45), ("int8 on a T4", 6, 60)],
)
@pytest.mark.parametrize(
    ("context", "steps", "starts"),
    [
        (70, 1, [68, 0]),
        (70, 3, [10**9, 4]),  # after years
        (60, 67, [3, 0]),  # in several tiles, the last of which no longer sees the first keys
        (530, 1, [700, 2]),  # in parts, of which one is empty for the younger row
        (530, 17, [540, 60]),  # some queries see nothing in the last part
    ],
)
def test_attention_equals_its_reference(device, form, head_dim, floor, context, steps, starts):
    """Slots are out of order and at different places, and the older one's ring wraps around."""
    shape = AttentionShape(1, 2, head_dim, context, max_period=1e4, max_steps=17)
    placement, slots = placed(device, form), [3, 0]
    ours, reference = (
        AttentionCache(shape, 4, placement, k) for k in (TritonAttention, MaskedAttention)
    )
    history = encode(noise(placement, *ours.rings[0].values.shape), placement.cache_dtype)
    for cache in (ours, reference):
        cache.positions[slots] = torch.tensor(starts, device=device)
        for tensor, old in zip(cache.rings[0].tensors, history, strict=True):
            tensor.copy_(old)
    for tensor in ours.rings[0].tensors[-1:]:
        tensor[:, 1:3], tensor[:, 0, :, starts[1] :] = torch.nan, torch.nan  # must not be read
    operand = Operand.for_trial(placement, 2 * head_dim)
    for count in (steps, 1):  # the second reads what the first wrote
        qkv = noise(placement, 2 * count, 6 * head_dim, dtype=placement.product_dtype)
        rows = Rows(torch.tensor(slots, device=device))
        results = (
            c.advance(rows, count)(c.rings[0], qkv.clone(), operand) for c in (ours, reference)
        )
        assert_close(*results, floor)
    assert ours.rings[0].tensors[-1][:, 1:3].isnan().all()


@devices
@pytest.mark.parametrize(("heads", "group"), [(4, 2), (18, 2), (3, 3)])
def test_attention_with_grouped_keys_and_values_equals_its_reference(device, heads, group):
    shape = AttentionShape(1, heads, 16, 5, 1e4, max_steps=3, group=group)
    placement, rows = placed(device, "int8"), Rows(torch.tensor([1, 0], device=device))
    caches = [AttentionCache(shape, 2, placement, k) for k in (TritonAttention, MaskedAttention)]
    for steps in (3, 1):
        qkv = noise(placement, 2 * steps, (heads + 2 * shape.kv_heads) * 16)
        assert_close(*(c.advance(rows, steps)(c.rings[0], qkv.clone()) for c in caches), 45)


@devices
def test_the_last_slot_of_a_large_pool_lies_beyond_32_bits(device):
    shape, placement = AttentionShape(1, 1, 128, 8200, 1e4), placed(device, "int8")
    large, small = (AttentionCache(shape, slots, placement, TritonAttention) for slots in (1025, 1))
    assert large.rings[0].values[1, 1024].storage_offset() > 2**31
    qkv = noise(placement, 2, 3 * 128)
    results = (
        cache.advance(Rows(torch.tensor([slot], device=device)), 2)(cache.rings[0], qkv)
        for cache, slot in ((large, 1024), (small, 0))
    )
    assert torch.equal(*results)
    assert torch.equal(large.rings[0].values[:, 1024], small.rings[0].values[:, 0])


@devices
def test_padding_rows_that_share_a_slot_leave_the_others_alone(device):
    """Nine heads are more than one program writes."""
    shape, placement = AttentionShape(1, 9, 16, 5, 1e4), placed(device, "int8")
    padded, alone = (AttentionCache(shape, 2, placement, TritonAttention) for _ in range(2))
    reference = AttentionCache(shape, 2, placement, MaskedAttention)
    for qkv in noise(placement, 2, 3, 3 * 9 * 16):
        first, second, expected = (
            cache.advance(Rows(torch.tensor(slots, device=device)), 1)(cache.rings[0], x)
            for cache, slots, x in (
                (padded, [0, 1, 1], qkv),
                (alone, [0], qkv[:1]),
                (reference, [0], qkv[:1]),
            )
        )
        assert first.isfinite().all() and torch.equal(first[:1], second)
        assert_close(second, expected, 45)


@devices
@pytest.mark.parametrize("form", ["int8", "int4", "int8 on a T4", "int4 on a T4"])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 256, 64), (19, 77, 45), (70, 160, 70)])
def test_the_product_equals_its_reference(device, form, rows, inputs, outputs):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    weight[:, 3] *= 30
    placement = placed(device, form)
    result, expected = (
        linear.pack_with(kernel, weight, bias, placement)(x.to(device))
        for kernel in (
            partial(TritonLinear, dtype=placement.operand_dtype),
            linear.reference_kernel(placement),
        )
    )
    assert_close(result, expected, 42 if placement.has_bfloat16 else 100)


@devices
@forms
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_norm_equals_its_reference(device, form, has_bias):
    placement = placed(device, form)
    scale, bias = noise(placement, 2, 77)
    norm = activations.Norm(scale, bias if has_bias else None, 1e-5)
    x, operand = 3 + noise(placement, 3, 77), Operand.for_trial(placement, 77)
    x[1] = 0  # which only eps keeps finite
    for change in (None, noise(placement, 77, 3, dtype=placement.product_dtype).view(3, 77)):
        kernels = (gpu_activations.add_and_norm, activations.add_and_norm)
        for pair in zip(*(kernel(x, change, norm, operand) for kernel in kernels), strict=True):
            assert_close(*pair)


@devices
@forms
def test_the_gate_equals_its_reference(device, form):
    placement = placed(device, form)
    x = noise(placement, 3, 2 * 1101, dtype=placement.product_dtype)
    x[0, 0] = -200  # whose sigmoid overflows on the way
    operand = Operand.for_trial(placement, 1101)
    assert_close(gpu_activations.gate(x, operand), activations.gate(x, operand))


@devices
@forms
def test_depth_attention_equals_its_reference(device, form):
    placement = placed(device, form)
    ours, reference = torch.full((2, 2, 2, 3, 5, 12), torch.nan, device=device)
    operand = Operand.for_trial(placement, 36)
    for step, qkv in enumerate(noise(placement, 5, 2, 3 * 36, dtype=placement.product_dtype)):
        result = gpu_depth_attention.attend(ours, step, qkv, operand)
        assert_close(result, depth_attention.attend(reference, step, qkv, operand))


@devices
@forms
def test_embedding_equals_its_reference_and_stays_inside_its_table(device, form):
    placement = placed(device, form)
    table = noise(placement, 13, 150, dtype=placement.table_dtype)
    starts = torch.tensor([1, 5, 9], device=device)
    tokens = torch.tensor([[[0, 3, -1], [-1, -1, -1]], [[3, 0, 3], [2, -1, 1]]], device=device)
    assert_close(*(module.embed(table, starts, tokens) for module in (gpu_embedding, embedding)))
    assert not gpu_embedding.embed(table, starts, tokens * 0 + 2**40).any()


@devices
@pytest.mark.parametrize("vocabulary", [40, 4100])
def test_the_sampler_draws_the_tokens_of_its_reference(device, vocabulary):
    generator = torch.Generator().manual_seed(vocabulary)
    plain = 3 * torch.randn(vocabulary, generator=generator)

    def having(value, *tokens):
        return plain.index_fill(0, torch.tensor(tokens), value)

    zeros = (-plain.abs()).round()  # and the likeliest are 0.0 and -0.0
    zeros[::2] += 0.0
    odd = [having(torch.nan, 7, -2), having(torch.inf, 9, -3), plain * 0 - torch.inf, plain * 0]
    cases = [
        *itertools.product([plain], [0.8, 3.0], [0, 1, 25, 10**12]),
        *itertools.product([plain.round(), zeros, having(-torch.inf, 0, -1)], [1.0], [2, 39]),
        *itertools.product([having(20, 5, -1), having(20, -1)], [0.0, 1e-38], [3]),
        *itertools.product(odd, [0.0, 1.0], [5]),
    ]
    logits, temperature, top_k = zip(*cases, strict=True)
    logits, uniforms = torch.stack(logits), torch.rand(len(cases), 2, generator=generator)
    uniforms[1::5], uniforms[2::5] = 0, 1 - 2**-24
    forced = torch.full((len(cases), 3), -1)
    forced[4] = 0

    def draw(kernel, where):
        options = (torch.tensor(values, device=where) for values in (temperature, top_k))
        sampler = kernel(Rows(torch.arange(len(cases))), *options, vocabulary)
        return sampler(logits.to(where), uniforms.to(where)[:, 1], forced.to(where)[:, 2]).tolist()

    assert draw(TritonSampler, device) == draw(Sampler, "cpu")


@pytest.fixture
def no_fallback(caplog):
    trials.warn_of_fallback.cache_clear()
    yield
    assert not [r.message for r in caplog.get_records("call") if "Triton" in r.message]


@devices
@pytest.mark.parametrize(("form", "floor"), [("float32", 100), ("bfloat16", 35), ("int8", 35)])
def test_layers_with_layer_norm_equal_the_plain_ones(device, no_fallback, form, floor):
    placement = placed(device, form)
    shapes = plain_layers.layer_shapes("t", layers=2, dim=32, feedforward=48, scaled=True)

    def run(placement):
        weights = Weights(RandomTensors(shapes, seed=0).read, placement)
        layers = [
            plain_layers.load_layer(weights.under(f"t.layers.{n}"), plain_layers.tanh_gelu, True)
            for n in range(2)
        ]
        assert isinstance(layers[0], GpuLayer) == placement.runs_triton
        attentions = [lambda qkv, operand=torch.clone: operand(qkv[:, :32].contiguous())] * 2
        return run_stack(layers, attentions, x := noise(placement, 3, 32)) - x

    assert_close(run(placement), run(Placement(torch.device("cpu"), placement.precision)), floor)


ROUNDED = ["bfloat16", "int4", "int8", "int8 on a T4", "int4 on a T4"]
CONFIG = LmConfig.parse(
    SMALL_MOSHI | {"num_heads": 2, "n_q": 5, "dep_q": 3, "text_card": 70, "delays": [0] * 6},
    "a small model",
)


@torch.inference_mode()
def converse(placement, steps, observe=None):
    """Prefills one slot past its window, then steps it beside a fresh one and two of padding."""
    model = LanguageModel(CONFIG, Weights(RandomTensors(tensor_shapes(CONFIG), 0).read, placement))
    model.samplers.observe = observe
    state, generator = model.new_state(3), torch.Generator().manual_seed(0)
    given = partial(torch.as_tensor, device=placement.device)
    prompt = torch.randint(-1, 64, (1, 27, 6), generator=generator)
    for piece in prompt.split([18, 9], dim=1):
        model.temporal(state, Rows(given([1])), given(piece))
    rows, results = Rows(given([1, 0, 2, 2]), fixed=placement.runs_triton), []
    if not rows.fixed:
        rows = Rows(rows.slots[:2])
    for _ in range(steps):
        inputs = (
            torch.randint(-1, 64, (4, 6), generator=generator),
            [[0.7, 0.8], [0.0, 1.5]] * 2,
            [[25, 10], [0, 0]] * 2,
            torch.rand(4, 4, generator=generator),
            [[-1, -1, -1, -1], [-1, 5, -1, -1]] * 2,
        )
        inputs = [given(values)[: len(rows.slots)] for values in inputs]
        results.append(model.step(state, rows, *inputs)[0][:2].tolist())
    return results


def assert_logits_agree(placement):
    """Tokens are forced: rounding may tip a draw, and then all that follows would differ."""

    def logits_on(placement):
        def observe(stream, logits, drawn):
            seen.append(logits[:2].flatten())
            return torch.full((len(logits),), 7 * stream, device=logits.device)

        seen = []
        converse(placement, 1, observe)
        return torch.cat(seen)

    plain = Placement(torch.device("cpu"), placement.precision)
    with mock.patch.object(linear, "_suits_mixing", return_value=False):  # VNNI's own rounding
        assert_close(logits_on(placement), logits_on(plain), 35)


@devices
def test_a_whole_model_gives_the_tokens_of_the_plain_path(device, no_fallback):
    plain = Placement(torch.device("cpu"), "float32")
    assert converse(placed(device, "float32"), 2) == converse(plain, 2)


@devices
@pytest.mark.parametrize("form", ROUNDED[:2] if INTERPRETED and not EVERY_CARD else ROUNDED)
def test_a_rounded_model_gives_the_logits_of_the_plain_path(device, no_fallback, form):
    assert_logits_agree(placed(device, form))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_without_triton_the_references_take_over_and_each_says_why_once(
    monkeypatch, caplog, precision
):
    for module in [
        name for name in sys.modules if name.startswith("antiphon_runtime.kernels.gpu.")
    ]:
        monkeypatch.setitem(sys.modules, module, None)
    forget_kernels()
    trials.warn_of_fallback.cache_clear()
    assert_logits_agree(placed("cpu", precision))
    forget_kernels()
    warnings = [
        r.message for r in caplog.records if r.levelname == "WARNING" and "Triton" in r.message
    ]
    assert len(set(warnings)) == len(warnings) == 6 + 2 * (precision == "int8")
    assert all("ModuleNotFoundError" in warning for warning in warnings)


def test_a_kernel_that_runs_but_disagrees_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(gpu_activations, "gate", lambda *inputs: activations.gate(*inputs) * 1.001)
    assert activations.best_gate.__wrapped__(placed("cpu", "float32")) is activations.gate
    assert "activations:gate in float32" in caplog.text and "not close" in caplog.text
