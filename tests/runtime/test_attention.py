"""Ring attention against attention over each stream's whole history."""

import random
from dataclasses import replace

import pytest
import torch

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native, trials
from antiphon_runtime.kernels.attention import AttentionCache
from antiphon_runtime.kernels.ring import AttentionShape
from antiphon_runtime.scheduling.rows import Rows
from helpers import decibels

pytestmark = pytest.mark.usefixtures("two_threads")

SHAPE = AttentionShape(layers=1, heads=3, head_dim=8, context=7, max_period=100.0, max_steps=4)
DIM = SHAPE.heads * SHAPE.head_dim


@pytest.fixture(params=["native", "filled", "masked"])
def fixed(request, monkeypatch):
    """Chooses the kernel, and gives the kind of step that uses it."""
    if request.param == "native" and not native.available():
        pytest.skip("the native kernels are not built")
    monkeypatch.setattr(native, "available", lambda: request.param == "native")
    return request.param == "masked"


def new_cache(slots, precision="float32"):
    return AttentionCache(SHAPE, slots, Placement(torch.device("cpu"), precision))


def attend(cache, slots, qkv, fixed=False):
    step = cache.advance(Rows(torch.tensor(slots), fixed), steps=qkv.shape[1])
    return step(cache.rings[0], qkv.flatten(0, 1).clone()).view(len(slots), -1, DIM)


def attend_to_history(qkv):
    """The textbook form, for one stream [time, 3 * dim]."""
    q, k, v = qkv.double().view(len(qkv), 3, SHAPE.heads, -1).permute(1, 2, 0, 3)
    time = torch.arange(len(qkv))
    angles = time[:, None] * SHAPE.max_period ** (-torch.arange(0, 8, 2) / 8)

    def rotate(x):
        even, odd, cos, sin = x[..., ::2], x[..., 1::2], angles.cos(), angles.sin()
        return torch.cat([even * cos - odd * sin, even * sin + odd * cos], dim=-1)

    age = time[:, None] - time
    scores = (rotate(q) @ rotate(k).mT / 8**0.5).masked_fill((age < 0) | (age >= 7), -torch.inf)
    return (scores.softmax(-1) @ v).transpose(0, 1).flatten(1)


@pytest.mark.parametrize(("precision", "floor"), [("float32", 100), ("bfloat16", 35), ("int8", 35)])
def test_any_mix_of_slots_and_steps_gives_each_stream_its_own_result(fixed, precision, floor):
    chance, generator = random.Random(0), torch.Generator().manual_seed(0)
    cache, histories = new_cache(7, precision), [torch.zeros(0, 3 * DIM)] * 7
    for _ in range(120):
        if chance.random() < 0.2:
            cache.reset(slot := chance.randrange(7))
            histories[slot] = torch.zeros(0, 3 * DIM)
        slots, steps = sorted(chance.sample(range(7), chance.randint(1, 7))), chance.randint(1, 4)
        qkv = torch.randn(len(slots), steps, 3 * DIM, generator=generator)
        for slot, new, result in zip(slots, qkv, attend(cache, slots, qkv, fixed), strict=True):
            histories[slot] = torch.cat([histories[slot], new])
            assert decibels(result, attend_to_history(histories[slot])[-steps:]) > floor


def test_undone_steps_leave_no_trace_in_a_full_ring(fixed):
    chance, generator = random.Random(0), torch.Generator().manual_seed(0)
    cache, history = new_cache(1), torch.zeros(0, 3 * DIM)
    for _ in range(30):
        qkv, kept = torch.randn(1, 4, 3 * DIM, generator=generator), chance.randint(1, 4)
        result = attend(cache, [0], qkv, fixed)[0, :kept]
        cache.rewind(0, 4 - kept)
        history = torch.cat([history, qkv[0, :kept]])
        assert decibels(result, attend_to_history(history)[-kept:]) > 100


def test_a_reset_clears_undone_steps_too():
    attend(cache := new_cache(1), [0], torch.ones(1, 4, 3 * DIM))
    cache.rewind(0, 3)
    cache.reset(0)
    assert not cache.rings[0].values.any()


@pytest.mark.parametrize("fixed", ["native"], indirect=True)
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_the_c_kernel_gives_the_same_bits_for_steps_taken_together(fixed, precision):
    shape = AttentionShape(1, 2, 128, context=70, max_period=1e4, max_steps=7)
    qkv = torch.randn(140, 3 * 256, generator=torch.Generator().manual_seed(0))

    def run(steps):
        cache = AttentionCache(shape, 1, Placement(torch.device("cpu"), precision))
        rows = Rows(torch.tensor([0]))
        return torch.cat([cache.advance(rows, steps)(cache.rings[0], x) for x in qkv.split(steps)])

    assert torch.equal(run(7), run(1))


def test_a_large_channel_in_the_keys_does_not_swamp_the_rest_in_8_bits(fixed):
    shape, cpu = AttentionShape(1, 1, 64, 40, 1e12, max_steps=40), torch.device("cpu")
    qkv = torch.randn(40, 3, 64, generator=torch.Generator().manual_seed(0))
    qkv[:, 0, -2:], qkv[:, 1, -1] = 0, 100  # in the pair that turns most slowly
    caches = [AttentionCache(shape, 1, Placement(cpu, p)) for p in ("int8", "float32")]
    rows = Rows(torch.tensor([0]), fixed)
    assert decibels(*(c.advance(rows, 40)(c.rings[0], qkv.flatten(1).clone()) for c in caches)) > 28


def test_a_nan_reaches_neither_a_neighbour_nor_the_slots_next_caller(fixed):
    cache, qkv = new_cache(2), torch.randn(2, 4, 3 * DIM)
    qkv[0] = torch.nan
    for _ in range(3):
        assert attend(cache, [0, 1], qkv, fixed)[1].isfinite().all()
    cache.reset(0)
    assert attend(cache, [0, 1], torch.randn(2, 1, 3 * DIM), fixed).isfinite().all()


@pytest.mark.parametrize("fixed", ["native", "filled"], indirect=True)
def test_unfilled_cache_and_other_slots_are_not_read(fixed):
    cache, qkv = new_cache(3), torch.randn(1, 2, 3 * DIM)
    cache.rings[0].values.fill_(torch.nan)
    assert decibels(attend(cache, [1], qkv, fixed)[0], attend_to_history(qkv[0])) > 100


def test_attention_is_as_exact_after_a_month_as_at_the_start():
    qkv = torch.randn(5, 1, 4, 3 * DIM, generator=torch.Generator().manual_seed(0))
    young, old = new_cache(1), new_cache(1)
    old.positions[0] = 25 * 3600 * 24 * 30
    results = [[attend(cache, [0], step) for step in qkv][-1] for cache in (old, young)]
    assert decibels(*results) > 100


@pytest.mark.parametrize("head_dim", [2, 20, 24, 64, 72, 128])
@pytest.mark.parametrize(("precision", "floor"), [("float32", 100), ("bfloat16", 35), ("int8", 35)])
def test_the_kernels_agree_at_every_head_size(head_dim, precision, floor):
    shape = AttentionShape(1, 2, head_dim, context=40, max_period=1e4, max_steps=8)
    caches = [AttentionCache(shape, 3, Placement(torch.device("cpu"), precision)) for _ in "ab"]
    slots, generator = torch.tensor([0, 2]), torch.Generator().manual_seed(0)
    for steps in [8, 7, 1, 2] * 5:
        qkv = 2 * torch.randn(2 * steps, 3 * 2 * head_dim, generator=generator)
        results = [
            cache.advance(Rows(slots, fixed), steps)(cache.rings[0], qkv.clone())
            for cache, fixed in zip(caches, (False, True), strict=True)
        ]
        assert decibels(*results) > floor


@pytest.mark.parametrize("group", [2, 3, 6])
@pytest.mark.parametrize(("precision", "floor"), [("float32", 100), ("int8", 35)])
def test_grouped_keys_and_values_equal_a_copy_for_each_head(fixed, group, precision, floor):
    shape, placement = replace(SHAPE, heads=6), Placement(torch.device("cpu"), precision)
    grouped, copied = (AttentionCache(replace(shape, group=g), 3, placement) for g in (group, 1))
    assert grouped.position_bytes * group == copied.position_bytes
    rows, generator = Rows(torch.tensor([2, 0]), fixed), torch.Generator().manual_seed(0)
    for steps in [4, 1, 3, 2] * 2:
        qkv = torch.randn(2 * steps, 6 + 12 // group, 8, generator=generator)
        wide = torch.cat([qkv[:, :6], qkv[:, 6:].repeat_interleave(group, dim=1)], dim=1)
        results = [
            cache.advance(rows, steps)(cache.rings[0], x.flatten(1))
            for cache, x in ((grouped, qkv), (copied, wide))
        ]
        assert decibels(*results) > floor


def test_a_head_size_that_the_c_kernel_cannot_take_is_logged_once(caplog):
    trials.warn_of_fallback.cache_clear()
    cache = AttentionCache(AttentionShape(1, 1, 6, 4, 1e4), 1, Placement.choose("cpu", "float32"))
    for _ in range(2):
        cache.advance(Rows(torch.tensor([0])), steps=1)
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "the head size, 6," in record.message
