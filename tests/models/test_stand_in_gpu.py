"""Every model's whole life on a stand-in GPU, which fails on any mix of devices.

After warm-up, serving must compile nothing, capture nothing, and meet no new shape.
"""

import contextlib
import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from antiphon.v1 import lm_pb2
from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_codec.families.pocket.engines import LatentDecoder, LatentFrame, VoiceEncoder
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_lm.families.moshi.served import ServedMoshi
from antiphon_lm.families.pocket.engine import (
    LONGEST_VOICE,
    SpeechOptions,
    TokenizedPiece,
    TtsEngine,
    Voice,
)
from antiphon_lm.families.pocket.voices import parse_voice
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.kernels import native
from antiphon_runtime.scheduling.stepper import PlainStepper
from antiphon_runtime.settings import Settings
from helpers import (
    ANTIPHON,
    FRAMES,
    HIBIKI,
    HIBIKI_ZERO,
    MOSHI,
    PERSONAPLEX,
    POCKET_TTS,
    ROOT,
    STT_VAD,
)
from loaded import load_latent_codec, load_tts_model
from loading import load_codec, load_lm
from stand_in_gpu import Card, installed

SLOTS = 5
BATCHES = [list(range(SLOTS - count, SLOTS)) for count in range(1, SLOTS + 1)]


@pytest.fixture
def card():
    with installed(Card()) as card:
        yield card


@contextlib.contextmanager
def nothing_new(card):
    before = set(card.compilations), set(card.shapes), card.captures
    yield
    assert (card.compilations, card.shapes, card.captures) == before


def prepare(preparation):
    for alone in itertools.cycle([False, True]):
        if preparation is None or preparation(alone):
            return


def test_the_stand_in_refuses_what_a_gpu_would(card):
    on_device, on_host = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    assert on_device.device == torch.device("cuda", 0)
    for mix in (torch.add, torch.mm, lambda *both: torch.cat(both)):
        with pytest.raises(RuntimeError, match="both cuda:0 and cpu"):
            mix(on_device, on_host)
    with pytest.raises(TypeError):
        on_device.numpy()
    with pytest.raises(AssertionError):
        native.call("join_signal", on_device)
    with pytest.raises(RuntimeError, match="collector"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        pass
    card.capturing = object()
    for wait in (on_device.tolist, lambda: int(on_device.sum()), lambda: on_host.to("cuda")):
        with pytest.raises(RuntimeError, match="graph cannot hold"):
            wait()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(10**11, device="cuda")


@pytest.mark.parametrize(
    ("model", "precision", "offload"),
    [
        (MOSHI, "float32", False),
        (PERSONAPLEX, "bfloat16", False),
        (PERSONAPLEX, "int8", True),
        (STT_VAD, "int8", False),
        (HIBIKI, "int4", False),
        (HIBIKI_ZERO, "int8", False),
    ],
)
def test_an_lm_steps_prefills_and_replays(card, model, precision, offload):
    settings = Settings(str(model), slots=SLOTS, device="cuda", precision=precision)
    lm = load_offloaded_lm(settings) if offload else load_lm(settings)
    config, engine = lm.model.config, LmEngine(lm.model, SLOTS, prompt_cache_bytes=1 << 20)
    assert bool(card.captures) != offload
    heard, draws = np.ones(config.heard_codebooks, np.int64), 1 + config.spoken_codebooks
    personas = [{"voice_name": "NATF0", "prompt": "Be kind. " * n} for n in (0, 1, 1, 3, 4)]
    with nothing_new(card):
        for slot, persona in enumerate(personas):
            prompt = lm.personas and lm.personas.prompt(lm_pb2.Persona(**persona))
            sampling = Sampling(0.3 * slot, 0.2 * slot, 7 * slot, slot)
            prepare(engine.reset(slot, SlotOptions(sampling, slot, prompt)))
        for frames in (1, 2, 7, 16, 64):
            engine.replay(frames % SLOTS, [Input(heard, np.ones(draws, np.int64))] * frames)
        for slots in BATCHES:
            answers = engine.step(slots, [[Input(heard, np.full(draws, -1))]] * len(slots))
            assert len(answers) == len(slots)
        engine.self_test(1)


def load_offloaded_lm(settings):
    lm = ServedMoshi(settings, torch.device("cuda", 0))
    lm.load(Allowance(SLOTS, int(lm.needs.total(SLOTS) / 0.9) - 1000, offloads=True))
    assert lm.model.offload.layers == 1
    return lm


def run_codec(card, engine, options, frame):
    with nothing_new(card):
        for slot in range(engine.slots):
            engine.reset(slot, options(slot))
        for first, count in itertools.product(range(engine.slots), (1, 2, 4, 8, 16)):
            slots = list(range(first, engine.slots))
            if count == 1 or len(slots) * count <= engine.bulk_frames:
                answers = engine.step(slots, [[frame] * count] * len(slots))
                assert [len(row) for row in answers] == [count] * len(slots)
        engine.self_test(1)


@pytest.mark.parametrize(("precision", "slots"), [("float32", 3), ("bfloat16", 2)])
def test_mimi_encodes_and_decodes(card, precision, slots):
    mimi = load_codec(Settings(str(STT_VAD), device="cuda", precision=precision)).mimi
    run_codec(card, EncoderEngine(mimi, slots), lambda slot: 32 - 7 * slot, FRAMES[0])
    run_codec(card, DecoderEngine(mimi, slots), lambda _: 8, np.ones(8, np.int64))


def test_mimi_quantises_only_as_deep_as_it_is_asked(card):
    mimi = load_codec(Settings(str(STT_VAD), device="cuda")).mimi
    encoder, searches = EncoderEngine(mimi, 1, PlainStepper), []
    for codebooks in (8, 16, 32):
        encoder.reset(0, codebooks)
        card.operations.clear()
        encoder.step([0], [[FRAMES[0]]])
        searches.append(card.operations["argmax"])
    assert searches == [8, 16, 32]


def test_pocket_ttss_codec_clones_and_decodes(card):
    mimi = load_latent_codec(POCKET_TTS, device="cuda")
    latent = np.zeros(mimi.latent_size, np.float32)
    run_codec(card, VoiceEncoder(mimi.encoder, 3), bool, FRAMES[0])
    run_codec(card, LatentDecoder(mimi, 3), bool, LatentFrame(latent, starts_piece=True))


@pytest.mark.parametrize("precision", ["bfloat16", "int4"])
def test_pocket_tts_speaks_in_any_voice_with_any_steps(card, precision):
    model = load_tts_model(POCKET_TTS, precision, device="cuda")
    engine = TtsEngine(model, SLOTS)
    lengths = (1, 37, LONGEST_VOICE - 1)
    voices = [Voice(n + 1, torch.ones(n, model.config.voice_size)) for n in lengths]
    voices += [voices[1], parse_voice((POCKET_TTS / "voice.safetensors").read_bytes(), model)]
    with nothing_new(card):
        for slot, voice in enumerate(voices):
            prepare(engine.reset(slot, SpeechOptions(voice, 0.3, steps=1 + slot**2)))
            engine.begin(
                slot, TokenizedPiece([1] * (1 + 12 * slot), 3, np.random.default_rng(slot))
            )
        for slots in BATCHES:
            assert all(spoken for (spoken,) in engine.step(slots, [[None]] * len(slots)))
        engine.self_test(1)


def test_both_services_clone_and_speak_as_processes():
    say = ["say", "Hello there.", "--voice", POCKET_TTS / "voice.wav", "--steps", "3", "--json"]
    result = subprocess.run(
        [sys.executable, "-m", "stand_in_gpu", *ANTIPHON, *say, "--model", POCKET_TTS],
        env=os.environ | {"ANTIPHON_SLOTS": "2"},
        cwd=ROOT / "tools",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["text"] == "Hello there."
    assert result.stderr.count("float32 on cuda:0") == 2
    assert "warning" not in result.stderr
