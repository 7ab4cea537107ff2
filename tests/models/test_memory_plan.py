"""How services divide a device, and that they keep to it at full size, on a stand-in GPU."""

import logging
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from antiphon import StartupError
from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_codec.families.mimi.model import Mimi
from antiphon_codec.families.mimi.served import ServedMimi
from antiphon_lm.backbone.budget import Budget
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.engine import LmEngine
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_lm.families.moshi.random_checkpoints import STT_1B
from antiphon_lm.families.moshi.served import ServedMoshi
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from antiphon_runtime.checkpoint.mimi import layout as codec_layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.devices.memory import DRIVER_BYTES
from antiphon_runtime.devices.memory_plan import Allowance, Demand, Needs, plan_memory
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.devices.warm_up import warm_up_within
from antiphon_runtime.settings import Settings
from helpers import MOSHI, serve
from stand_in_gpu import Card, hollow_weights, installed
from stand_in_gpu.card import CONTEXT_BYTES

GB = 10**9
GPU = torch.device("cuda", 0)


def plan_moshi_7b(folder, gigabytes, **flags):
    """The plan of plain `antiphon serve`: a folder with no configuration stands for Moshi 7B."""
    settings = Settings(str(folder), device="cuda", **flags)
    with installed(Card(gigabytes - CONTEXT_BYTES / GB)):  # which the other process has taken
        codec = ServedMimi(replace(settings, precision="float32"), GPU)
        lm = ServedMoshi(settings, GPU)
        demands = [codec.demand(), lm.demand()]
        allowances = plan_memory(demands)
        if allowances[1].offloads:
            lm.plan_offload(allowances[1])
    totals = [
        needs.total(a.slots)
        for needs, a in zip([demands[0].needs, lm.needs], allowances, strict=True)
    ]
    assert all(total <= a.bytes for total, a in zip(totals, allowances, strict=True))
    assert sum(a.bytes for a in allowances) <= gigabytes * GB - 2 * CONTEXT_BYTES
    return allowances


@pytest.mark.parametrize(
    ("gigabytes", "flags", "callers"),
    [
        (16, {"precision": "int8"}, 3),
        (16, {"cpu_offload": True}, 1),
        (16, {"cpu_offload": True, "slots": 3}, 3),
        (24, {}, 1),
        (24, {"cpu_offload": True}, 1),
        (24, {"slots": 2}, 2),
        (48, {}, 13),
        (80, {}, 28),
        (80, {"precision": "int8", "slots": 64}, 64),
        (80, {"device_memory": 40}, 10),
    ],
)
def test_both_services_fit_common_cards(tmp_path, gigabytes, flags, callers):
    codec, lm = plan_moshi_7b(tmp_path, gigabytes, **flags)
    assert lm.slots == callers <= codec.slots
    assert lm.offloads == (gigabytes == 16 and "cpu_offload" in flags)


@pytest.mark.parametrize(
    ("gigabytes", "flags"), [(16, {}), (24, {"slots": 3}), (48, {"slots": 18})]
)
def test_what_fits_only_without_the_codec_is_refused(tmp_path, gigabytes, flags):
    with pytest.raises(StartupError, match=r"not enough memory.*--cpu-offload"):
        plan_moshi_7b(tmp_path, gigabytes, **flags)


sizes = st.builds(Needs, st.integers(1, 20 * GB), st.integers(1, 2 * GB))


@given(sizes, st.lists(sizes, max_size=3), st.integers(0, 200 * GB), st.none() | st.integers(1, 9))
def test_any_plan_fits_and_gives_every_caller_a_codec_slot(codec, lms, available, slots):
    demands = [Demand("codec", codec, available + GB, slots)]
    demands += [Demand("lm", needs, available, slots) for needs in lms]
    available = min(demand.available for demand in demands)
    least = codec.total((slots or 1) * max(len(lms), 1)) + sum(n.total(slots or 1) for n in lms)
    if least > available:
        with pytest.raises(StartupError):
            plan_memory(demands)
        return
    allowances = plan_memory(demands)
    assert all(d.needs.total(a.slots) <= a.bytes for d, a in zip(demands, allowances, strict=True))
    assert sum(allowance.bytes for allowance in allowances) <= available
    assert allowances[0].slots >= sum(allowance.slots for allowance in allowances[1:])


def assert_bounds(needs, slots, card):
    used = card.peak_bytes + DRIVER_BYTES
    assert used <= needs.total(slots) <= 1.15 * used


@pytest.mark.parametrize(("values", "slots"), [(MOSHI_7B, 2), (STT_1B, 300)])
def test_an_lms_needs_cover_its_warm_up(values, slots):
    with installed(Card()) as card:
        config, placement = LmConfig.parse(values, ""), Placement.choose("cuda", "bfloat16")
        LmEngine(LanguageModel(config, hollow_weights(tensor_shapes(config), placement)), slots)
        needs = Budget(config, placement).needs()
    assert_bounds(needs, slots, card)


def test_mimis_needs_cover_its_warm_up(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "antiphon_runtime.scheduling.stepper.bucket_sizes", lambda slots: [16, slots]
    )
    monkeypatch.setattr(
        "antiphon_codec.families.mimi.engines._USUAL_CODEBOOKS", ()
    )  # fewer graphs, as large
    with installed(Card()) as card:
        config, placement = MimiConfig(), Placement.choose("cuda", "float32")
        weights = hollow_weights(codec_layout.tensor_shapes(config), placement)
        mimi = Mimi(config, weights, weights)
        needs = ServedMimi(Settings(str(tmp_path)), GPU).needs
        _ = EncoderEngine(mimi, 186), DecoderEngine(mimi, 186)
    assert_bounds(needs, 186, card)


@pytest.mark.parametrize(("slot", "slots"), [(1.0, 20), (1.1, 19), (3.0, 6)])
def test_slots_that_warm_up_shows_not_to_fit_are_given_up(caplog, slot, slots):
    def build(count):
        return torch.empty(count, int(slot * GB), dtype=torch.uint8, device="cuda")

    demand, gpu = Demand("lm", Needs(DRIVER_BYTES, GB), 24 * GB), torch.device("cuda")
    with installed(Card(24)), caplog.at_level(logging.INFO):
        fit = partial(warm_up_within, Allowance(20, int(21.5 * GB)), device=gpu, build=build)
        assert 0.8 * slots <= len(fit(demand)) <= slots
        assert "the plan was 20.40 GB" in caplog.text or slot == 3
        if slot < 3:
            assert len(fit(replace(demand, slots=20))) == 20, "they were asked for, and they fit"


def test_services_that_start_together_make_one_plan():
    lm = ServedMoshi(Settings(str(MOSHI)), torch.device("cpu"))
    with serve(MOSHI, device="cpu", slots=None, device_memory=lm.needs.total(8) / GB) as servers:
        codec, info = servers.session().info()
    assert info.slots.total == 6 < codec.encode_slots.total
