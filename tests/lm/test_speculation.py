"""Speech-to-text that runs waiting frames on a guess of padding answers as it does step by step."""

import functools
import random

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file

from antiphon_codec.families.mimi.engines import EncoderEngine
from antiphon_lm.backbone.config import SpecialTokens
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_lm.families.moshi.random_checkpoints import STT_1B
from antiphon_lm.families.moshi.speculation import MAX_ROWS, PaddingForecast
from antiphon_runtime.kernels import native
from antiphon_runtime.settings import Settings
from helpers import MOSHI, ROOT, STT_PREFIX, STT_VAD, frames_of
from loading import load_codec, load_lm
from random_models import write_moshi

BOUNDARY, PADDING, WORD, FREE = 0, 3, 7, -1
GREEDY = SlotOptions(Sampling(0, 0, 0, 0), seed=0)


@functools.cache
def load(model, precision="float32"):
    return load_lm(Settings(str(model), device="cpu", precision=precision)).model


def unforced(codes):
    return [Input(np.asarray(row, np.int64), np.array([FREE])) for row in [codes[0], *codes]]


def answer_all(engine, slots, frames):
    return engine.step(slots, frames)


def step_by_step(model, options, frames):
    (engine := LmEngine(model, 1)).reset(0, options)
    return [engine.step([0], [[frame]])[0][0] for frame in frames]


def assert_same(answers, expected):
    assert [a and a.text_token for a in answers] == [e and e.text_token for e in expected]
    pauses = ([answer.pause for answer in some if answer] for some in (answers, expected))
    np.testing.assert_allclose(*pauses, atol=1e-5)


@pytest.fixture
def always_guess(monkeypatch):
    monkeypatch.setattr(PaddingForecast, "steps_worth_running", lambda _, slots, waiting: waiting)


@pytest.mark.usefixtures("always_guess")
@pytest.mark.parametrize("case", [STT_VAD, STT_PREFIX], ids=lambda case: case.name)
def test_wrong_guesses_leave_the_reference_results(case):
    expected = load_file(case / "expected.safetensors")
    (engine := LmEngine(load(case), 1)).reset(0, GREEDY)
    ((_, *answers),) = answer_all(engine, [0], [unforced(expected["input_codes"])])
    assert [answer.text_token for answer in answers] == expected["text_tokens"].tolist()
    if "pause" in expected:
        np.testing.assert_allclose([a.pause for a in answers], expected["pause"], atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_demo_writes_the_same_in_far_fewer_passes(precision, monkeypatch):
    clips = [soundfile.read(ROOT / "tests" / "clips" / f"{n}.flac")[0] for n in range(10)]
    audio = frames_of(np.concatenate([*clips, np.zeros(24_000)]))
    (encoder := EncoderEngine(load_codec(Settings("demo-stt", device="cpu")).mimi, 1)).reset(0, 8)
    frames = unforced([encoder.step([0], [[frame]])[0][0] for frame in audio])
    expected = step_by_step(model := load("demo-stt", precision), GREEDY, frames)
    assert sum(answer.text_token == BOUNDARY for answer in expected) == 10

    (engine := LmEngine(model, 1)).reset(0, GREEDY)
    passes, head = [], model.text_head
    monkeypatch.setattr(model, "text_head", lambda x: passes.append(len(x)) or head(x))
    assert_same(answer_all(engine, [0], [frames])[0], expected)
    assert len(passes) < len(frames) / 2
    assert max(passes) == MAX_ROWS


@pytest.fixture(scope="module", params=[[0, 0, 0], [1, 0, 2]], ids=["undelayed", "delayed"])
def small_ring(request, tmp_path_factory):
    sizes = {"dim": 64, "num_heads": 4, "num_layers": 2, "text_card": 320, "card": 64, "n_q": 2}
    config = STT_1B | sizes | {"context": 5, "delays": request.param}
    return write_moshi(tmp_path_factory.mktemp("stt"), config)


@pytest.mark.usefixtures("always_guess")
@pytest.mark.parametrize(("precision", "seed"), [("float32", 0), ("float32", 1), ("int8", 2)])
def test_any_mix_of_calls_gets_what_each_would_alone(small_ring, precision, seed, monkeypatch):
    """With temperatures, forced tokens, resumed calls, reused slots, and rings that wrap."""
    if precision == "int8" and not native.matmul_lanes():
        pytest.skip("only the C kernels give the same bits for any number of rows")
    model, chance = load(small_ring, precision), random.Random(seed)
    head, bias = model.text_head, np.float32(3.5) * (np.arange(320) == PADDING)
    monkeypatch.setattr(model, "text_head", lambda x: (y := head(x)) + y.new_tensor(bias))
    engine, calls, answered = LmEngine(model, 3), {}, []

    def new_frame(forced):
        return Input(np.array([chance.randrange(64) for _ in "ab"]), np.array([forced]))

    def start_call(slot):
        sampling = Sampling(0, chance.choice([0, 0.6]), 0, chance.choice([0, 5]))
        options = SlotOptions(sampling, chance.randrange(99), first_step=chance.randrange(99))
        history = [new_frame(chance.choice([PADDING, WORD])) for _ in range(chance.choice([0, 32]))]
        frames = [new_frame(chance.choice([PADDING, WORD, *[FREE] * 10])) for _ in range(64)]
        expected = step_by_step(model, options, history + frames)[len(history) :]
        engine.reset(slot, options)
        if history:
            engine.replay(slot, history)
        calls[slot] = list(zip(frames, expected, strict=True))

    for _ in range(50):
        slots, count = (
            sorted(chance.sample(range(3), chance.randint(1, 3))),
            2 ** chance.randint(0, 3),
        )
        for slot in slots:
            if len(calls.get(slot, [])) < count:
                start_call(slot)
        frames = [[frame for frame, _ in calls[slot][:count]] for slot in slots]
        for slot, answers in zip(slots, answer_all(engine, slots, frames), strict=True):
            assert_same(answers, [expected for _, expected in calls[slot][:count]])
            del calls[slot][:count]
            answered += [answer.text_token for answer in answers if answer]
    assert 0.25 < answered.count(PADDING) / len(answered) < 0.85  # so guesses both held and failed


def test_a_model_that_speaks_takes_one_frame_at_a_time():
    assert LmEngine(load(MOSHI), 1).bulk_frames == 1


def forecast_after(tokens, slots=1):
    forecast = PaddingForecast(SpecialTokens(PADDING, BOUNDARY))
    for slot in range(slots):
        forecast.reset(slot)
        for token in tokens:
            forecast.record(slot, token)
    return forecast


def test_guesses_reach_as_far_as_padding_is_likely():
    def steps(tokens):
        return forecast_after(tokens).steps_worth_running([0], waiting=16)

    assert steps([BOUNDARY]) == 1
    assert 1 < steps([BOUNDARY, WORD]) < steps([PADDING] * 20) == MAX_ROWS
    assert steps([WORD] * 40) == 1


@pytest.mark.parametrize(("slots", "steps"), [(2, 4), (4, 2), (5, 1), (64, 1)])
def test_a_larger_batch_guesses_less(slots, steps):
    assert forecast_after([PADDING] * 20, slots).steps_worth_running(range(slots), 16) == steps
