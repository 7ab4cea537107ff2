"""Our transformer and its rounding on trained weights: those of a small text model on the hub."""

import os

import pytest
import torch

from antiphon_cli.checkpoints.precision import Divergence
from antiphon_runtime.checkpoint.hub_errors import HubError
from helpers import import_or_skip
from peers.rounding import TEXTS, as_llama_cpp, in_precision
from peers.text_model import TextModel, logits_of


@pytest.fixture(scope="module")
def model():
    try:
        return TextModel()
    except HubError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the model does not download: {error}")


@pytest.fixture(scope="module")
def tokens(model):
    return model.tokens(TEXTS["manual"], 96)


@pytest.fixture(scope="module")
def exact(model, tokens):
    return logits_of(in_precision(model, "float32"), tokens)


def test_float32_equals_the_transformers_library(model, tokens, exact):
    llama = import_or_skip("transformers").LlamaForCausalLM
    with torch.no_grad():
        expected = llama.from_pretrained(model.folder, dtype=torch.float32)(tokens[None]).logits[0]
    divergence = Divergence.between(expected, exact)
    assert divergence.agreement == 1 and divergence.mean_kl < 1e-9


def test_int8_strays_no_further_than_q8_0(model, tokens, exact):
    ours, theirs = (
        Divergence.between(exact, logits_of(rounded, tokens)).mean_kl
        for rounded in (in_precision(model, "int8"), as_llama_cpp(model, "Q8_0"))
    )
    assert ours < theirs
