"""Our models against the `moshi` package, on other shapes than the cases', and at full size."""

import copy
import os

import numpy as np
import pytest
import soxr
import torch

from antiphon import Codec
from antiphon.audio.files import AudioFile
from antiphon_lm.backbone import layout as lm_layout
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.random_checkpoints import SMALL_MIMI, SMALL_MOSHI
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from antiphon_runtime.checkpoint.mimi import layout as codec_layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.repository import read_json
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.settings import Settings
from demo_training.export import published_tensors
from helpers import CASES, FRAMES, GREEDY, SPEECH, decibels, import_or_skip, serve
from loading import load_lm
from peers.references import load_checkpoint, reference_steps
from random_models import write_moshi
from recordings import mono_blocks

moshi = import_or_skip("moshi")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def published_shapes(module):
    return {name: tuple(tensor.shape) for name, tensor in published_tensors(module).items()}


def test_the_tensors_expected_of_moshi_7b_are_the_references():
    reference = moshi.models.loaders.get_moshi_lm(None, device="meta")
    expected = lm_layout.tensor_shapes(LmConfig.parse(MOSHI_7B, ""))
    assert expected == published_shapes(reference)
    assert len(expected) == 355


@pytest.mark.parametrize(
    ("name", "tensors"),
    [("1b-en_fr", 131), ("1b-en_fr-mlx", 131), ("1b-en_fr-candle", 135), ("2.6b-en", 323)],
)
def test_the_published_speech_to_text_configurations_give_the_references_tensors(name, tensors):
    path = CASES / "configs" / f"stt-{name}.json"
    checkpoint = moshi.models.loaders.CheckpointInfo.from_hf_repo("", path, path, path, path)
    expected = lm_layout.tensor_shapes(LmConfig.parse(read_json(path), name))
    assert expected == published_shapes(checkpoint.get_moshi("meta", load_weight=False))
    assert len(expected) == tensors


def test_the_default_configurations_are_the_references():
    loaders = moshi.models.loaders
    assert LmConfig.parse(loaders._lm_kwargs, "") == LmConfig.parse(MOSHI_7B, "")
    assert MimiConfig.parse(loaders._mimi_config, "") == MimiConfig()
    expected = codec_layout.tensor_shapes(MimiConfig())
    assert expected == published_shapes(loaders.get_mimi(None))
    assert len(expected) == 318


def fifteen_seconds_of_speech():
    if path := os.environ.get("ANTIPHON_TEST_SPEECH"):
        with AudioFile(path) as file:
            blocks, rates = zip(*mono_blocks(file), strict=True)
        speech = soxr.resample(np.concatenate(blocks), rates[0], 24_000)
    else:
        speeds = np.linspace(0.7, 1.3, 6)
        speech = np.concatenate([soxr.resample(SPEECH, speed, 1) / speed for speed in speeds])
    return speech[: 188 * 1920].astype(np.float32)


def test_full_size_mimi_on_more_than_its_window(tmp_path):
    folder = write_moshi(tmp_path, None, None, codec_only=True)
    reference, speech = load_checkpoint(folder).get_mimi(), fifteen_seconds_of_speech()
    reference.set_num_codebooks(32)
    expected = reference.encode(torch.from_numpy(speech)[None, None])
    # plain_install.py holds the default decoder, which is narrower, to the published Mimi.
    with serve(folder, only=("codec",), codec_precision="float32", slots=2) as exact:
        codes = Codec(exact.codec).encode(speech, codebooks=32)
        audio = Codec(exact.codec).decode(expected[0].T.numpy())
    assert codes.shape == (188, 32)
    assert len(np.unique(codes[:, 0])) > 20, "the codes must depend on the audio"
    agreement = np.mean(codes == expected[0].T.numpy())
    fidelity = decibels(audio, reference.decode(expected)[0, 0])
    print(f"{agreement:.2%} of codes equal, audio to {fidelity:.0f} dB")
    assert agreement >= 0.995
    assert fidelity >= 60


def unusual_mimi():
    config = copy.deepcopy(SMALL_MIMI)
    config["seanet"] |= {
        "n_filters": 6,
        "n_residual_layers": 2,
        "dilation_base": 3,
        "compress": 3,
        "kernel_size": 5,
        "last_kernel_size": 7,
        "ratios": [8, 5, 4, 3],
    }
    config["transformer"] |= {"num_heads": 4, "context": 5, "layer_scale": None, "max_period": 500}
    return config


UNUSUAL_MOSHI = SMALL_MOSHI | {
    "dim": 48,
    "num_heads": 3,
    "hidden_scale": 4,
    "norm": "rms_norm",
    "context": 5,
    "n_q": 7,
    "dep_q": 3,
    "delays": [1, 0, 2, 3, 0, 1, 3, 2],
    "depformer_dim_feedforward": 50,
}


@pytest.mark.parametrize(
    ("lm", "mimi"),
    [(SMALL_MOSHI, SMALL_MIMI), (UNUSUAL_MOSHI, unusual_mimi())],
    ids=["usual", "unusual"],
)
def test_a_long_conversation_equals_the_references(tmp_path, lm, mimi):
    checkpoint = load_checkpoint(write_moshi(tmp_path, lm, mimi, seed=5))
    codec, speech = checkpoint.get_mimi(), np.tile(FRAMES.ravel(), 3)
    expected = reference_steps(checkpoint, codec.encode(torch.from_numpy(speech)[None, None]))
    with serve(tmp_path) as servers:
        chunks = list(servers.session(**GREEDY).stream(speech))
    assert [[c.text_token, *c.codes] for c in chunks] == expected[0].T.tolist()
    audio = np.concatenate([chunk.audio for chunk in chunks])
    assert decibels(audio, codec.decode(expected[:, 1:])[0, 0]) > 60


@pytest.mark.parametrize(
    ("precision", "floor"), [("float32", 100), ("bfloat16", 35), ("int8", 30), ("int4", 12)]
)
def test_each_precision_stays_near_the_references_output(tmp_path, precision, floor):
    folder = write_moshi(tmp_path)
    tokens = torch.randint(64, (1, 17, 30), generator=torch.Generator().manual_seed(0))
    expected, _ = load_checkpoint(folder).get_moshi(dtype=torch.float32).forward_text(tokens)
    model = load_lm(Settings(str(folder), precision=precision, device="cpu")).model
    state, rows = model.new_state(1), Rows(torch.tensor([0]))
    outputs = [model.temporal(state, rows, step) for step in tokens.mT.split(1, dim=1)]
    assert decibels(torch.cat(outputs, dim=1), expected) > floor
