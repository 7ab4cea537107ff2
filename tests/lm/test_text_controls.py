"""`pad_mult` and the repetition penalty, against the rules of Kyutai's Rust server."""

import math

import numpy as np
import pytest
import torch

from antiphon import InvalidInput
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.controls import Controls, SlotControls
from antiphon_lm.families.moshi.logits import TextControls
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from helpers import GREEDY, MOSHI, SPEECH, expected_tokens, tokens_of

PADDING, BOUNDARY = 3, 0


def texts(session):
    return [chunk.text_token for chunk in session.stream(SPEECH)]


@pytest.mark.parametrize("context", [0, 1, 5, 200])
def test_the_probabilities_follow_the_rules(context):
    config, chance = LmConfig.parse(MOSHI_7B, ""), np.random.default_rng(context)
    state, slots, temperature = SlotControls(config, 2), np.array([0, 1]), 0.7
    state.reset(0, Controls(), temperature, None)
    state.reset(1, Controls(1, -1.5, 1.3, context), temperature, None)
    history = chance.integers(12, size=30)
    for token in history:
        state.record(slots, np.array([token, token]))
    logits = torch.tensor(chance.normal(size=(2, 12)), dtype=torch.float32)
    controls = TextControls(*map(torch.from_numpy, state.inputs(slots, [])))
    changed = controls.apply(logits.clone())
    assert torch.equal(changed[0], logits[0])

    expected = logits[1]
    for token in set([t for t in history[::-1] if t not in (PADDING, BOUNDARY)][:context]):
        expected[token] *= 1 / 1.3 if expected[token] >= 0 else 1.3
    weights = (expected / temperature).softmax(0)
    weights[PADDING] *= math.exp(-1.5)
    assert torch.allclose((changed[1] / temperature).softmax(0), weights / weights.sum())


def test_pad_mult_makes_a_call_talk_less_or_more_unless_it_is_greedy(servers):
    assert set(texts(servers.session(pad_mult=60, seed=1))) == {PADDING}
    assert PADDING not in texts(servers.session(pad_mult=-60, seed=1))
    greedy = servers.session(**GREEDY, pad_mult=60, repetition_penalty=1)
    assert tokens_of(greedy.stream(SPEECH)) == expected_tokens(MOSHI)


def test_a_strong_penalty_keeps_recent_tokens_from_coming_again(servers):
    def repeats(**options):
        said = [
            t for t in texts(servers.session(**GREEDY, **options)) if t not in (PADDING, BOUNDARY)
        ]
        return len(said) - len(set(said))

    assert repeats(repetition_penalty=100) == 0 < repeats()
    assert repeats(repetition_penalty=100, repetition_penalty_context=0) == repeats()


@pytest.mark.parametrize(
    "option", [{"pad_mult": 1e9}, {"repetition_penalty": 0}, {"repetition_penalty_context": 10**6}]
)
def test_a_value_out_of_range_is_refused_by_name(servers, option):
    with pytest.raises(InvalidInput, match=f"{min(option)} must be from"):
        texts(servers.session(**option))


def test_transcription_leaves_them_out(stt):
    assert list(stt.session(pad_mult=60).transcribe(SPEECH)) != []
    with pytest.raises(InvalidInput, match="does not speak"):
        texts(stt.session(pad_mult=60))
