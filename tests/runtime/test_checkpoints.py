"""A checkpoint loads whole and as configured, or is refused by name."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from antiphon import StartupError
from antiphon_runtime.settings import Settings
from helpers import MOSHI, copy_model
from loading import load_codec, load_lm

HALVES = [(load_lm, "model.safetensors"), (load_codec, "mimi.safetensors")]


@pytest.fixture
def model(tmp_path):
    return copy_model(MOSHI, tmp_path / "model")


def load(loader, folder, **settings):
    return loader(Settings(str(folder), **settings))


def test_each_half_loads_without_the_others_files(tmp_path):
    for loader, others in [(load_lm, "mimi*"), (load_codec, "*model*")]:
        folder = copy_model(MOSHI, tmp_path / loader.__name__)
        for path in folder.glob(others):
            path.unlink()
        assert load(loader, folder, slots=3).warm_up(3)


@pytest.mark.parametrize(("loader", "name"), [*HALVES, (load_lm, "tokenizer.model")])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
def test_a_truncated_file(model, loader, name, kept):
    data = (model / name).read_bytes()
    (model / name).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(StartupError, match=f"{name} (is truncated|has .* pieces)"):
        load(loader, model)


@pytest.mark.parametrize(("loader", "name"), HALVES)
def test_a_missing_file(model, loader, name):
    (model / name).unlink()
    with pytest.raises(StartupError, match=f"has no file {name}"):
        load(loader, model)


@pytest.mark.parametrize(("loader", "name"), HALVES)
@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda tensors, key: tensors.pop(key), "{} is missing"),
        (lambda tensors, key: tensors.update(stray=torch.ones(1)), "stray is not expected"),
        (lambda tensors, key: tensors.update({key: tensors[key][1:]}), "{} has shape"),
        (lambda tensors, key: tensors.update({key: tensors[key].to(torch.int8)}), "{} is I8"),
        (lambda tensors, key: tensors[key][3, 3].fill_(torch.nan), "{} holds NaN"),
    ],
)
def test_a_wrong_tensor(model, loader, name, damage, phrase):
    tensors = {key: tensor.clone() for key, tensor in load_file(model / name).items()}
    key = next(key for key in tensors if key.endswith("out_proj.weight"))
    damage(tensors, key)
    save_file(tensors, model / name)
    with pytest.raises(StartupError, match=phrase.format(key)):
        load(loader, model)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"num_layers": 3}, "transformer.layers.2.* is missing"),
        ({"text_card": 300}, "320 pieces"),
        ({"num_heads": 5}, "num_heads must divide"),
        ({"dim": "64"}, "dim must be an integer"),
        ({"context": None}, "context is missing"),
        ({"delays": [0, 1]}, "delays must have"),
        ({"positional_embedding": "sin"}, "positional_embedding is 'sin'"),
        ({"model_type": "novel"}, "model_type is 'novel'"),
        ({"cross_attention": True}, "cross_attention is set"),
        ({"lora": True}, "lora is set, but there is no LoRA file"),
        ({"depformer_weights_per_step_schedule": [0, 2]}, "schedule must have dep_q"),
        ({"novelty": 1}, "novelty is not a setting"),
        ({"lm_gen_config": {"temp": -1}}, "lm_gen_config.temp must be"),
    ],
)
def test_a_wrong_configuration(tmp_path, changes, phrase):
    with pytest.raises(StartupError, match=phrase):
        load(load_lm, copy_model(MOSHI, tmp_path / "model", **changes))


def test_a_wrong_mimi_configuration(model):
    config = json.loads((model / "mimi_config.json").read_text())
    config["seanet"]["pad_mode"] = "reflect"
    (model / "mimi_config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match=r"seanet\.pad_mode is 'reflect'"):
        load(load_codec, model)


@pytest.mark.parametrize("text", ["{", "[]", ""])
def test_a_configuration_that_is_not_a_json_object(model, text):
    (model / "config.json").write_text(text)
    with pytest.raises(StartupError, match=r"config\.json.*JSON"):
        load(load_lm, model)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_loads(model, encoding):
    text = (model / "config.json").read_text()
    (model / "config.json").write_text(text, encoding=encoding, newline="\r\n")
    assert load(load_lm, model).model.config == load(load_lm, MOSHI).model.config


def test_the_configurations_sampling_is_the_default(tmp_path):
    folder = copy_model(MOSHI, tmp_path / "model", lm_gen_config={"temp": 0.1, "top_k_text": 9})
    sampling = load(load_lm, folder).model.config.sampling
    assert (sampling.temperature, sampling.top_k, sampling.text_top_k) == (0.1, 250, 9)


@pytest.mark.parametrize("loader", [load_lm, load_codec])
@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"slots": 10**9}, "not enough memory"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
    ],
)
def test_settings_that_the_machine_cannot_meet(loader, settings, phrase):
    with pytest.raises(StartupError, match=phrase):
        load(loader, MOSHI, **settings)


def test_a_model_that_is_neither_a_folder_nor_a_hub_id(tmp_path):
    with pytest.raises(StartupError, match="neither a folder nor a hub id"):
        load(load_lm, tmp_path / "absent")
