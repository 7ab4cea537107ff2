import numpy as np
import pytest
import torch

from antiphon_lm.backbone.sampling import Sampler
from antiphon_runtime.scheduling.rows import Rows

LOGITS = 2 * torch.randn(40, generator=torch.Generator().manual_seed(1))


def draw(logits, temperatures, top_ks, uniforms, fixed=False):
    rows = Rows(torch.arange(len(uniforms)), fixed)
    sampler = Sampler(rows, torch.tensor(temperatures), torch.tensor(top_ks), len(logits))
    return sampler(logits.expand(len(uniforms), -1), torch.as_tensor(uniforms)).tolist()


@pytest.mark.parametrize("fixed", [False, True])
def test_each_row_follows_its_own_top_k_softmax(fixed):
    settings, count = [(0.8, 5), (1.5, 25), (1.0, 0), (0.3, 1000), (2.0, 1)], 20_000
    temperatures, top_ks = zip(*settings * count, strict=True)
    uniforms = np.random.default_rng(0).random(len(top_ks), np.float32)
    tokens = draw(LOGITS, temperatures, top_ks, uniforms, fixed)
    for row, (temperature, top_k) in enumerate(settings):
        best = LOGITS.topk(min(top_k or 40, 40))
        expected = np.zeros(40)
        expected[best.indices] = (best.values.double() / temperature).softmax(0)
        seen = np.bincount(tokens[row :: len(settings)], minlength=40)
        deviation = np.sqrt(count * expected * (1 - expected))
        assert np.all(np.abs(seen - count * expected) <= 4.5 * deviation + (expected > 0))


@pytest.mark.parametrize("uniform", [0.0, 0.5, 1 - 2**-24])
def test_zero_and_tiny_temperatures_are_greedy_beside_sampling_rows(uniform):
    tokens = draw(LOGITS, [0.0, 1e-38, 5.0], [0, 0, 3], [uniform] * 3)
    assert tokens[:2] == [LOGITS.argmax()] * 2
    assert tokens[2] in LOGITS.topk(3).indices


def test_tied_logits_are_drawn_alike_whatever_the_neighbours_top_k():
    tied = LOGITS.round()
    for uniform in np.linspace(0, 0.99, 50, dtype=np.float32).tolist():
        alone = draw(tied, [1.0], [6], [uniform])
        assert draw(tied, [1.0, 1.0], [6, 33], [uniform, 0.5])[:1] == alone


def test_nan_logits_still_give_a_token_in_range():
    assert 0 <= draw(LOGITS * torch.nan, [1.0], [5], [0.5])[0] < 40
