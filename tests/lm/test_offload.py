"""Which layers leave a small device, and that a split model gives the same results."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from antiphon import StartupError
from antiphon_cli.checkpoints.precision import load_alone
from antiphon_lm.backbone.budget import Budget
from antiphon_lm.backbone.temporal import Offload
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.settings import Settings
from helpers import (
    GREEDY,
    MOSHI,
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH,
    expected_tokens,
    serve,
    tokens_of,
)
from kyutai_cases import CASE, KYUTAI_TTS
from loading import load_lm

CONFIG, GPU = LmConfig.parse(MOSHI_7B, ""), Placement(torch.device("cuda"), "bfloat16")


def test_moshi_7b_on_common_cards():
    assert [Budget(CONFIG, GPU).layers_to_offload(1, gb * 10**9) for gb in (24, 16, 8, 1)] == [
        0,
        10,
        25,
        32,
    ]
    cost = Budget(CONFIG, GPU).describe_cost(Offload(9, Placement(torch.device("cpu"), "int8")))
    assert "9 of 32 layers (1.91 GB) run in int8 on cpu" in cost
    assert "64 ms" in cost


@given(st.integers(4 * 10**9, 10**11), st.integers(1, 20), st.integers(0, 10**8))
def test_what_stays_fits_and_one_more_layer_would_not(budget, slots, reserved):
    plan = Budget(CONFIG, GPU, reserved)
    moved = plan.layers_to_offload(slots, budget)
    assert plan.needs(moved).total(slots) <= 0.9 * budget
    assert not moved or plan.needs(moved - 1).total(slots) > 0.9 * budget


def budget_for(folder, offloaded, cache=0):
    """In GB: just enough for two callers with this many layers gone."""
    lm = load_alone("lm", Settings(str(folder), device="cpu", prompt_cache=cache))
    return (lm.budget.needs(offloaded).total(2) + 99) / 0.9e9


@pytest.mark.parametrize("offloaded", [1, 2])
def test_a_split_model_gives_the_cases_tokens_and_says_its_cost(servers, capfd, offloaded):
    flags = {"device": "cpu", "slots": 2, "device_memory": budget_for(MOSHI, offloaded)}
    with serve(MOSHI, only=("lm",), cpu_offload=True, **flags) as split:
        split.codec = servers.codec
        assert tokens_of(split.session(**GREEDY).stream(SPEECH)) == expected_tokens(MOSHI)
    assert f"{offloaded} of 2 layers" in capfd.readouterr().err


def test_without_the_flag_too_little_memory_names_it():
    with pytest.raises(StartupError, match="--cpu-offload"):
        load_lm(Settings(str(MOSHI), device="cpu", device_memory=budget_for(MOSHI, 2)))


def test_a_split_model_prefills_and_caches_personas(personaplex, capfd):
    memory = budget_for(PERSONAPLEX, 1, cache=1e-4)
    flags = {"device": "cpu", "slots": 2, "device_memory": memory, "prompt_cache": 1e-4}
    with serve(PERSONAPLEX, only=("lm",), cpu_offload=True, **flags) as split:
        split.codec = personaplex.codec
        session = split.session(**GREEDY, voice="NATF0", prompt="You are a kind voice.")
        for _ in range(2):
            assert tokens_of(session.stream(SPEECH))[:-1] == expected_tokens(PERSONAPLEX)
    assert "1 of 2 layers" in capfd.readouterr().err


def test_a_split_kyutai_tts_gives_the_cases_speech(running, capfd):
    memory = budget_for(KYUTAI_TTS, 1)
    flags = {"device": "cpu", "slots": 2, "device_memory": memory, "prompt_cache": 0}
    with serve(KYUTAI_TTS, only=("lm",), cpu_offload=True, **flags) as split:
        split.codec = running(KYUTAI_TTS).codec
        CASE.check(CASE.speak(split.session()))
    assert "1 of 2 layers" in capfd.readouterr().err


def test_pocket_tts_refuses_the_flag_by_name_only_if_it_would_be_needed():
    settings = Settings(str(POCKET_TTS), device="cpu", cpu_offload=True)
    needs = load_alone("lm", settings).needs.total(1)
    with pytest.raises(StartupError, match=r"pocket-tts does not fit.*cannot use --cpu-offload"):
        load_alone("lm", replace(settings, device_memory=0.9 * needs / 1e9))
