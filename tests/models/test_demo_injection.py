"""Injected digits are really heard in the demo's audio, and are paced as its checkpoint asks."""

import json

import grpc
import numpy as np
import pytest
import soundfile

from antiphon import FRAME_RATE, StartupError
from antiphon.v1 import lm_pb2, lm_pb2_grpc
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.settings import BUILT_IN_MODELS
from demo_training.measures import Reply, digits_heard, reply_seconds
from demo_training.steered_calls import SCENARIOS, SteeredCall, Trial, cancelled_by_the_caller
from demo_training.turns import string_together
from demo_training.vocabulary import BOUNDARY
from demo_training.voices import SLOT_FRAMES, Take
from helpers import MOSHI, ROOT


def turn(*digits):
    clips = [soundfile.read(ROOT / "tests" / "clips" / f"{d}.flac", dtype="f4")[0] for d in digits]
    takes = list(map(Take, digits, clips))
    return string_together(takes, [0.3] * len(takes), reply_seconds(len(takes)))


def paced(servers, text):
    with grpc.insecure_channel(servers.lm) as channel:
        request = lm_pb2.PaceTextRequest(text=text)
        return list(lm_pb2_grpc.LmServiceStub(channel).PaceText(request).tokens)


@pytest.mark.parametrize("scenario", [s for s in SCENARIOS if s is not cancelled_by_the_caller])
def test_only_what_is_injected_is_heard_and_the_next_turn_is_read_back(running, scenario):
    digits = np.random.default_rng(SCENARIOS.index(scenario)).integers(10, size=4).tolist()
    trial = Trial(digits, turn(7, 1), turn(2, 6), reaction=11)
    with running("demo").session() as session:
        outcome = scenario(SteeredCall(session), trial)
    assert digits_heard(running("demo-stt").session(), outcome.speech) == outcome.expected
    assert outcome.read_back.digits == [2, 6]


def test_a_cancelled_injection_stops_and_the_interruption_is_read_back(running):
    trial = Trial([9, 6, 6, 8], turn(7, 1), turn(2, 6), reaction=11)
    with running("demo").session() as session:
        outcome = cancelled_by_the_caller(SteeredCall(session), trial)
    assert outcome.expected == trial.digits, "the text stops after the first of its nine rounds"
    # The last word is under way, and talked over, when the cancellation comes. It may be garbled.
    heard = digits_heard(running("demo-stt").session(), outcome.speech)
    assert heard[:3] == trial.digits[:3]
    assert len(heard) <= len(trial.digits)
    assert outcome.read_back.digits == [2, 6]


def test_every_word_is_heard_if_the_cancellation_comes_between_two(running):
    with running("demo").session() as session:
        injection = (call := SteeredCall(session)).stream.inject("9 6 6 8 1 2 3")
        speech = call.wait_for_injection() + call.wait(4 * SLOT_FRAMES - 2)
        injection.cancel()
        outcome = call.finish([9, 6, 6, 8], speech + call.wait(30), turn(2, 6)[0])
    assert digits_heard(running("demo-stt").session(), outcome.speech) == outcome.expected
    assert outcome.read_back.digits == [2, 6]


def test_a_one_way_call_says_what_is_injected(running):
    with running("demo").session(max_frames=60) as session:
        (call := session.stream(None)).inject("6 0 8")
        reply = Reply.of(list(call))
    assert digits_heard(running("demo-stt").session(), reply.audio) == [6, 0, 8]


def test_each_digit_gets_the_demos_time_however_it_is_written(running):
    tokens = paced(running("demo"), "four five nine")
    assert [n for n, token in enumerate(tokens) if token == BOUNDARY] == [0, 9, 18]
    assert len(tokens) == 3 * SLOT_FRAMES
    for text in ("4 5 9", "459", "Four FIVE 9", "4-5-9"):
        assert paced(running("demo"), text) == tokens


def test_by_default_words_and_numerals_get_the_time_of_ordinary_speech(running):
    assert len(paced(running(MOSHI), "the the")) == 2 * 4  # a boundary and three tokens each
    assert len(paced(running(MOSHI), "4598")) == pytest.approx(4 * 0.36 * FRAME_RATE, abs=2)


@pytest.mark.parametrize("frames", [0, 2.5, "9", 10**9])
def test_a_senseless_pace_is_refused(frames):
    config = json.loads((BUILT_IN_MODELS / "demo" / "config.json").read_text())
    with pytest.raises(StartupError, match=r"model_id\.min_word_frames must be"):
        LmConfig.parse(config | {"model_id": {"min_word_frames": frames}}, "config.json")
