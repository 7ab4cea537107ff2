"""Hibiki-Zero, and the guidance of Hibiki 1B and 2B."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from antiphon import Busy, Codec, InvalidInput, Session, StartupError
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.controls import Controls
from antiphon_lm.families.moshi.delays import NO_TOKEN
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_lm.families.moshi.random_checkpoints import HIBIKI_ZERO as ZERO_SHAPE
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.stepper import PaddedStepper, PlainStepper
from antiphon_runtime.settings import Settings
from helpers import (
    CASES,
    FRAMES,
    GREEDY,
    HIBIKI,
    HIBIKI_ZERO,
    SPEECH,
    Feed,
    RawStream,
    decibels,
    expected_tokens,
    import_or_skip,
    serve,
    tokens_of,
)
from loading import load_lm

PUBLISHED = CASES / "configs" / "hibiki-zero-3b.json"


def assert_is_the_zero_case(chunks):
    tokens = expected_tokens(HIBIKI_ZERO)
    assert tokens_of(chunks[: len(tokens)]) == tokens
    audio = np.concatenate([chunk.audio for chunk in chunks[: len(tokens)]])
    assert decibels(audio, load_file(HIBIKI_ZERO / "expected.safetensors")["output_pcm"]) > 60


def test_hibiki_zero_equals_the_case_alone_and_in_a_batch_with_a_stalled_neighbour(running):
    session = running(HIBIKI_ZERO).session(**GREEDY, max_frames=len(FRAMES))
    assert_is_the_zero_case(list(session.stream(SPEECH)))
    with session, ThreadPoolExecutor() as pool:
        next(stalled := session.stream(Feed(*FRAMES[:5])))
        for chunks in pool.map(list, [session.stream(SPEECH) for _ in range(3)]):
            assert_is_the_zero_case(chunks)
        stalled.close()


def test_hibiki_zero_equals_the_case_across_a_killed_replica(running):
    codec = running(HIBIKI_ZERO).codec
    with serve(HIBIKI_ZERO, only=("lm",)) as first, serve(HIBIKI_ZERO, only=("lm",)) as second:
        session = Session(codec, f"{first.lm},{second.lm}", **GREEDY, max_frames=len(FRAMES))
        call = session.stream(feed := Feed(*FRAMES[:25]))
        chunks = [next(call) for _ in range(20)]
        slots = [Session(codec, one.lm).info().lm.slots for one in (first, second)]
        (busy,) = (one for one, n in zip((first, second), slots, strict=True) if n.free < n.total)
        busy.processes["lm"].kill()
        feed.put(*FRAMES[25:])
        feed.end()
        assert_is_the_zero_case([*chunks, *call])


def test_the_published_hibiki_zero_has_the_references_tensors_and_half_the_cache():
    from demo_training.export import published_tensors

    loaders = import_or_skip("moshi").models.loaders
    checkpoint = loaders.CheckpointInfo.from_hf_repo("", *[PUBLISHED] * 4)
    reference = published_tensors(checkpoint.get_moshi("meta", load_weight=False))
    config = LmConfig.parse(json.loads(PUBLISHED.read_text()), "")
    shapes = tensor_shapes(config)
    assert shapes == {name: tuple(tensor.shape) for name, tensor in reference.items()}
    assert shapes == tensor_shapes(LmConfig.parse(ZERO_SHAPE, ""))
    header = 6_263_420_344 - 2 * count_parameters(shapes)  # of the published file
    assert len(shapes) == 408 and 0 < header < 150 * len(shapes)
    cache = config.attention.slot_bytes(Placement(torch.device("cpu"), "bfloat16"))
    assert cache == 28 * 2 * 8 * 3015 * 128 * 2


@pytest.mark.parametrize(
    ("change", "phrase"),
    [({"kv_repeat": 3}, "must divide"), ({"depformer_kv_repeat": None}, "depformer_kv_repeat")],
)
def test_a_grouping_that_cannot_be_run_is_refused(change, phrase):
    with pytest.raises(StartupError, match=phrase):
        LmConfig.parse(json.loads(PUBLISHED.read_text()) | change, "")


@torch.no_grad()
def guided_reference(codes, strength):
    moshi = import_or_skip("moshi")
    from moshi.run_inference import get_condition_tensors

    from peers.references import load_checkpoint

    model = load_checkpoint(HIBIKI).get_moshi(dtype=torch.float32)
    conditions = get_condition_tensors("hibiki", model, 1, strength)
    generator = moshi.models.LMGen(
        model, use_sampling=False, condition_tensors=conditions, cfg_coef=strength
    )
    with generator.streaming(1):
        steps = [generator.step(torch.tensor(f).view(1, -1, 1)) for f in [codes[0], *codes]]
    return [tuple(step.flatten().tolist()) for step in steps if step is not None]


def test_each_call_in_a_batch_has_its_own_guidance_and_equals_the_reference(hibiki):
    def translate(strength):
        return tokens_of(hibiki.session(**GREEDY, guidance=strength, max_frames=30).stream(SPEECH))

    strengths, codes = [3.0, 1.0, 0.0], Codec(hibiki.codec).encode(SPEECH).tolist()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(translate, strengths))
    assert results[1] == expected_tokens(HIBIKI)[:30] != results[0]
    for index in (0, 2):
        assert results[index] == guided_reference(codes[:32], strengths[index])[:30]


def test_a_guided_call_takes_two_slots_or_none(hibiki):
    def free():
        return hibiki.session().info().lm.slots.free

    with hibiki.session(guidance=2) as session, RawStream(hibiki, "Generate") as unguided:
        unguided.configure()
        calls = [session.stream(Feed(*FRAMES[:3])) for _ in range(4)]
        for call in calls[:3]:
            next(call)
        assert free() == 1
        with pytest.raises(Busy, match="two slots"):
            next(calls[3])
        assert free() == 1


def test_guidance_is_the_same_in_a_padded_step():
    model, results = load_lm(Settings(str(HIBIKI), device="cpu")).model, []
    heard = np.random.default_rng(0).integers(64, size=(6, 3, model.config.heard_codebooks))
    unforced = np.full(1 + model.config.spoken_codebooks, NO_TOKEN)
    for stepper in (PlainStepper, PaddedStepper):
        engine = LmEngine(model, 6, stepper)
        for slot, strength, negative_slot in [(1, 3, 0), (2, 1, None), (3, 2, 5)]:
            controls = Controls(strength, pad_mult=2, repetition_penalty=1.5)
            engine.reset(
                slot, SlotOptions(model.config.sampling, slot, None, 0, controls, negative_slot)
            )
        results.append([engine.step([1, 2, 3], [[Input(h, unforced)] for h in f]) for f in heard])
    assert results[0] == results[1]


def test_a_model_without_guidance_refuses_it_by_name(running, servers):
    for model, name in ((running(HIBIKI_ZERO), "hibiki-zero"), (servers, "moshi-pytorch-bf16")):
        with pytest.raises(InvalidInput, match=f"{name} has no guidance"):
            list(model.session(guidance=2).stream(SPEECH))
