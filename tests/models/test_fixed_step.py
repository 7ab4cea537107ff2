"""The fixed-shape step that CUDA graphs capture: on the CPU, and on any GPU.

test_stand_in_gpu.py shows that it reads nothing back to the host.
"""

import random

import numpy as np
import pytest
import torch

from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_runtime.scheduling.stepper import PaddedStepper, bucket_sizes, make_stepper
from antiphon_runtime.settings import Settings
from helpers import EXPECTED, FRAMES, MOSHI, decibels
from loading import load_codec, load_lm

SLOTS = 7
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def settings(device, precision="float32"):
    return Settings(str(MOSHI), slots=SLOTS, device=device, precision=precision)


def play(engine, options, inputs, most_frames):
    """Runs one seeded schedule in which slots step in changing company, and restart."""
    chance, positions, answers = random.Random(0), {}, []
    for _ in range(40):
        slots = sorted(chance.sample(range(SLOTS), chance.randint(1, SLOTS)))
        count = chance.choice([1, most_frames])
        for slot in slots:
            if slot not in positions or positions[slot] + count > 43 or chance.random() < 0.05:
                engine.reset(slot, options(slot))
                positions[slot] = 0
            positions[slot] += count
        rows = engine.step(slots, [inputs[positions[s] - count : positions[s]] for s in slots])
        answers += [answer for row in rows for answer in row]
    return answers


def plain_and_padded(engine_type, load, device, *schedule):
    return [
        play(engine_type(load(settings(where)), SLOTS, stepper), *schedule)
        for where, stepper in (("cpu", make_stepper), (device, PaddedStepper))
    ]


@devices
def test_padded_encoding_equals_plain(device):
    plain, padded = plain_and_padded(
        EncoderEngine, lambda s: load_codec(s).mimi, device, lambda slot: 1 + 5 * slot, FRAMES, 2
    )
    assert [codes.tolist() for codes in padded] == [codes.tolist() for codes in plain]


@devices
def test_padded_decoding_equals_plain(device):
    plain, padded = plain_and_padded(
        DecoderEngine,
        lambda s: load_codec(s).mimi,
        device,
        lambda _: 8,
        EXPECTED["output_codes"],
        2,
    )
    assert decibels(padded, plain) > 90


@devices
def test_padded_generation_equals_plain(device):
    def options(slot):
        return SlotOptions(Sampling(0.4 * (slot % 3), 0.7 * (slot % 2), 3 * slot, slot), seed=slot)

    inputs = [
        Input(codes, np.array([n % 5 - 1, *[-1] * 8]))
        for n, codes in enumerate(EXPECTED["input_codes"])
    ]
    plain, padded = plain_and_padded(
        LmEngine, lambda s: load_lm(s).model, device, options, inputs, 1
    )
    assert padded == plain


def test_padding_rows_never_fill_a_ring():
    engine = LmEngine(load_lm(settings("cpu")).model, SLOTS, PaddedStepper)
    for slot in range(5):
        engine.reset(slot, SlotOptions(Sampling(0, 0, 0, 0), seed=0))
    for _ in range(3):
        engine.step(range(5), [[Input(EXPECTED["input_codes"][0], np.full(9, -1))]] * 5)
    assert engine._state[0].positions.tolist() == [3] * 5 + [0] * 3


@pytest.mark.parametrize("slots", [1, 2, 5, 64, 100, 1024])
def test_buckets_cover_every_batch_with_little_padding(slots):
    buckets = bucket_sizes(slots)
    assert buckets[-1] == slots
    for rows in range(1, slots + 1):
        bucket = min(size for size in buckets if size >= rows)
        assert bucket - rows < bucket / 3
