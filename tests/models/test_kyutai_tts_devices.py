"""Kyutai TTS in every precision, in steps of fixed shapes, and on a stand-in GPU."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.backbone.temporal import Offload
from antiphon_lm.families.kyutai_tts.budget import KyutaiBudget
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.engine import KyutaiEngine
from antiphon_lm.families.kyutai_tts.model import KyutaiModel
from antiphon_lm.families.kyutai_tts.options import parse_options
from antiphon_lm.families.kyutai_tts.random_checkpoints import TTS_0_75B, TTS_1_6B
from antiphon_lm.families.kyutai_tts.script import Entry, Script
from antiphon_lm.families.kyutai_tts.timeline import History, Timeline
from antiphon_lm.families.kyutai_tts.voice_blocks import Embedding
from antiphon_lm.random_weights import RandomTensors
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.memory import DRIVER_BYTES
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.stepper import PaddedStepper, PlainStepper
from helpers import decibels
from kyutai_cases import SMALL_SHAPE
from stand_in_gpu import Card, hollow_weights, installed

SHORT_DELAY = {"tts_config": {"audio_delay": 0.16, "second_stream_ahead": 2}}
EMBEDDED, RECORDED = (
    KyutaiConfig.parse(values | SMALL_SHAPE | SHORT_DELAY, "") for values in (TTS_1_6B, TTS_0_75B)
)
both_kinds = pytest.mark.parametrize("config", [EMBEDDED, RECORDED], ids=["1.6B", "0.75B"])


def load(config, device="cpu", precision="float32", offloaded=0):
    source = RandomTensors(tensor_shapes(config), seed=1)
    tensors = {name: source.read(name) for name in source.shapes}
    weights = Weights(tensors.__getitem__, Placement.choose(device, precision))
    offload = Offload(offloaded, Placement.choose("cpu", precision)) if offloaded else None
    return KyutaiModel(config, weights, offload)


def prepare(preparation):
    for alone in itertools.cycle([False, True]):
        if preparation is None or preparation(alone):
            return


def start(stack, engine, config, slot):
    """Each slot gets another voice, guidance and count of codebooks, and slot 2 is resumed."""
    numbers, script, codebooks = np.random.default_rng(slot), Script(), config.codebooks - slot % 3
    for token in range(10, 40):
        script.add(Entry("word", (token, token + slot), min_steps=2))
    script.complete()
    latents = torch.from_numpy(numbers.standard_normal((5 + slot, config.voice_dim), np.float32))
    voices = [Embedding(str(slot), latents)] if config.voice_dim else []
    options = parse_options(SpeakConfig(guidance=1 + slot / 2), config)
    blocks = stack.enter_context(engine.voice_blocks.reserve(voices))
    prepare(engine.reset(slot, replace(options, blocks=blocks)))
    lead_in, history = (
        numbers.integers(64, size=(frames, codebooks))
        for frames in (0 if voices else 11 * slot, 90 * (slot == 2))
    )
    timeline = Timeline(config, script, lead_in, History(len(history), history, ()), seed=slot)
    known = []
    while timeline.is_prefilling:
        known.append(timeline.prefill_step())
    prepare(engine.begin(slot, timeline, np.array(known)))


def speak(engine, config):
    """The answers to steps with every count of rows."""
    with contextlib.ExitStack() as stack:
        for slot in range(engine.slots):
            start(stack, engine, config, slot)
        batches = [
            range(engine.slots - count, engine.slots) for count in range(1, engine.slots + 1)
        ]
        return [engine.step(slots, [[None]] * len(slots)) for slots in batches * 5]


@both_kinds
def test_padded_steps_of_fixed_shapes_give_the_plain_steps_frames(config):
    model = load(config)
    plain, padded = (KyutaiEngine(model, 7, s, 1 << 24) for s in (PlainStepper, PaddedStepper))
    expected = speak(plain, config)
    assert all(frame for (frame,) in expected[-1])
    assert speak(padded, config) == expected
    assert speak(plain, config) == expected, "with the voices cached"


@pytest.mark.parametrize(("precision", "floor"), [("bfloat16", 35), ("int8", 28), ("int4", 12)])
@both_kinds
def test_each_precision_is_close_to_float32(config, precision, floor):
    def outputs(precision):
        model, found = load(config, precision=precision), []
        advance = model.advance
        model.advance = lambda *arguments: found.append(x := advance(*arguments)) or x
        engine = KyutaiEngine(model, 3, cache_bytes=1 << 24)
        found.clear()
        with contextlib.ExitStack() as stack:
            start(stack, engine, config, slot=2)
        assert [engine.step([2], [[None]]) for _ in range(3)][-1][0][0].index == 90
        return torch.cat(found[:-2], dim=1)

    assert decibels(outputs(precision), outputs("float32")) > floor


@pytest.mark.parametrize(
    ("config", "precision"),
    [(EMBEDDED, "bfloat16"), (EMBEDDED, "int4"), (RECORDED, "float32"), (RECORDED, "int8")],
)
def test_nothing_is_compiled_or_captured_after_warm_up(config, precision):
    with installed(Card()) as card:
        engine = KyutaiEngine(load(config, "cuda", precision), 3, cache_bytes=1 << 24)
        before = set(card.compilations), set(card.shapes), card.captures
        assert all(frame for (frame,) in speak(engine, config)[-1])
        engine.self_test(1)
        assert (card.compilations, card.shapes, card.captures) == before
        assert card.captures


@pytest.mark.parametrize(("config", "offloaded"), [(EMBEDDED, 1), (RECORDED, 2)])
def test_offloaded_layers_mix_no_devices_and_use_no_graphs(config, offloaded):
    with installed(Card()) as card:
        engine = KyutaiEngine(load(config, "cuda", "int8", offloaded), 3, cache_bytes=1 << 24)
        assert all(frame for (frame,) in speak(engine, config)[-1])
        assert not card.captures


@pytest.mark.parametrize("values", [TTS_1_6B, TTS_0_75B])
def test_the_needs_cover_a_warm_up_at_full_size(monkeypatch, values):
    monkeypatch.setattr("antiphon_runtime.scheduling.stepper.bucket_sizes", lambda slots: [slots])
    config, slots, cache = KyutaiConfig.parse(values, ""), 100, 10**9
    with installed(Card()) as card:
        placement = Placement.choose("cuda", "bfloat16")
        model = KyutaiModel(config, hollow_weights(tensor_shapes(config), placement))
        KyutaiEngine(model, slots, cache_bytes=cache)
        needs = KyutaiBudget(config, placement, cache).needs()
    used = card.peak_bytes + DRIVER_BYTES + (0 if config.voice_dim else cache)
    assert used <= needs.total(slots) <= 1.15 * used
