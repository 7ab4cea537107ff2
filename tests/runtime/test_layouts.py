"""Every layout and container gives the reference's tokens, and a wrong one is refused by name."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from antiphon import StartupError
from antiphon_lm.backbone.tensors import open_tensors
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.layouts import split_attention
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.settings import Overrides, Settings
from helpers import (
    CASES,
    GREEDY,
    MOSHI,
    SPEECH,
    copy_model,
    expected_tokens,
    import_or_skip,
    serve,
    tokens_of,
)
from loading import load_lm

LAYOUTS = {
    "moshi-pytorch-q8": "PyTorch layout, int8",
    "moshi-candle-bf16": "Candle layout, BF16",
    "moshi-candle-q8": "Candle layout, Q8_0",
    "moshi-mlx-bf16": "MLX layout, BF16",
    "moshi-mlx-q8": "MLX layout, 8 bits in groups of 64",
    "moshi-mlx-q4": "MLX layout, 4 bits in groups of 32",
}
TENSORS = load_file(MOSHI / "model.safetensors")


def opened(folder, **overrides):
    manifest = Manifest.open(str(folder), Overrides(**{k: str(v) for k, v in overrides.items()}))
    return open_tensors(manifest, LmConfig.of(manifest))


def assert_holds(source, tensors):
    assert source.shapes.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert torch.equal(source.read(name), tensor), name


def without_weights(folder):
    """A model that names no LM file, and has none."""
    copy_model(MOSHI, folder, moshi_name=None)
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize("case", LAYOUTS)
def test_each_layout_gives_the_references_tokens(case, running):
    assert str(opened(CASES / case)) == LAYOUTS[case]
    with serve(CASES / case, only=("lm",), precision="float32") as servers:
        servers.codec = running(MOSHI).codec
        assert tokens_of(servers.session(**GREEDY).stream(SPEECH)) == expected_tokens(CASES / case)


def save_split(folder):
    split = {}
    for name, tensor in TENSORS.items():
        parts = split_attention(name, tuple(tensor.shape))
        split |= {k: t.clone() for k, t in zip(parts, tensor.chunk(len(parts)), strict=True)}
    assert "depformer.layers.1.self_attn.out_projs.7.weight" in split
    save_file(split, folder / "consolidated.safetensors")


def save_shards(folder):
    places = {name: f"model-0000{n % 3}-of-00003.safetensors" for n, name in enumerate(TENSORS)}
    for shard in set(places.values()):
        save_file({k: t for k, t in TENSORS.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize(
    "save",
    [
        save_split,
        save_shards,
        lambda f: save_file(
            {k.replace("in_proj_", "in_proj."): t for k, t in TENSORS.items()},
            f / "mine.safetensors",
        ),
        lambda f: torch.save({"fsdp_best_state": {"model": TENSORS}}, f / "checkpoint.pt"),
        lambda f: torch.save(TENSORS, f / "old.pth", _use_new_zipfile_serialization=False),
        lambda f: shutil.copy(CASES / "moshi-mlx-bf16" / "model.safetensors", f / "misnamed.pt"),
    ],
)
def test_each_container_is_found_and_read(tmp_path, save, monkeypatch):
    monkeypatch.setattr("antiphon_runtime.checkpoint.containers._REMAP_BYTES", 200_000)
    save(folder := without_weights(tmp_path / "model"))
    assert_holds(opened(folder), TENSORS)


def test_several_candidates_need_a_choice(tmp_path):
    folder = without_weights(tmp_path / "model")
    for name in ("a.safetensors", "b.safetensors"):
        save_file(TENSORS, folder / name)
    with pytest.raises(StartupError, match=r"a\.safetensors and b\.safetensors.*--lm-file"):
        opened(folder)
    assert_holds(opened(folder, lm_file="b.safetensors"), TENSORS)
    assert_holds(opened(folder / "a.safetensors"), TENSORS)


def test_flags_replace_each_file(tmp_path):
    case = CASES / "moshi-mlx-q4"
    files = {
        "config_file": MOSHI / "config.json",
        "lm_file": case / "model.q4.safetensors",
        "mimi_file": MOSHI / "mimi.safetensors",
        "mimi_config_file": MOSHI / "mimi_config.json",
        "tokenizer_file": os.path.relpath(MOSHI / "tokenizer.model"),
    }
    with serve(tmp_path, **files) as servers:
        assert tokens_of(servers.session(**GREEDY).stream(SPEECH)) == expected_tokens(case)


def change(name, how):
    return lambda tensors: tensors.update({name: how(tensors[name]).contiguous()})


NORM = "depformer.3.transformer.layers.1.norm2.alpha"


@pytest.mark.parametrize(
    ("case", "damage", "phrase"),
    [
        ("pytorch-q8", lambda t: t.pop("linears.2.weight_scb"), "linears.2.weight_scb is missing"),
        ("pytorch-q8", change("linears.2.weight_scb", lambda t: t[1:]), "weight_scb has shape"),
        (
            "pytorch-q8",
            change("linears.2.weight_scb", lambda t: t / 0),
            "linears.2.weight holds NaN",
        ),
        ("mlx-q4", lambda t: t.pop("text_emb.biases"), "text_emb.biases is missing"),
        ("mlx-q4", change("text_emb.weight", lambda t: t[:, :6]), "in 2, 4 or 8 bits"),
        ("mlx-q4", change("text_emb.biases", lambda t: t[:, :1]), "text_emb.biases has shape"),
        ("mlx-bf16", lambda t: t.pop("audio_embs.9.weight"), "MLX layout: audio_embs.9.weight is"),
        ("mlx-bf16", lambda t: t.update({"text_emb.scales": torch.ones(1)}), "scales is not exp"),
        ("candle-bf16", lambda t: t.pop(NORM), f"{NORM} is missing"),
        ("candle-bf16", change(NORM, lambda t: 2 * t), f"{NORM} must equal"),
    ],
)
def test_a_wrong_tensor_is_named_as_the_file_names_it(tmp_path, case, damage, phrase):
    folder = copy_model(CASES / f"moshi-{case}", tmp_path / "model")
    (path,) = folder.glob("model*")
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    damage(tensors)
    save_file(tensors, path)
    with pytest.raises(StartupError, match=phrase):
        load_lm(Settings(str(folder)))


@pytest.mark.parametrize("kept", [5, 100, 5000, 300_000])
def test_a_truncated_gguf_file(tmp_path, kept):
    folder = copy_model(CASES / "moshi-candle-q8", tmp_path / "model")
    os.truncate(folder / "model.q8.gguf", kept)
    with pytest.raises(StartupError, match=r"model\.q8\.gguf is truncated"):
        opened(folder)


def test_a_pickle_runs_nothing_and_holds_only_tensors(tmp_path):
    folder, trace = without_weights(tmp_path / "model"), tmp_path / "trace"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    for extra, phrase in [(MakesAFolder(), "mkdir, which is not a tensor"), ("text", "holds note")]:
        torch.save(TENSORS | {"note": extra}, folder / "model.pt")
        with pytest.raises(StartupError, match=phrase):
            opened(folder)
    assert not trace.exists()
    os.truncate(folder / "model.pt", 1000)
    with pytest.raises(StartupError, match=r"model\.pt is truncated"):
        opened(folder)


def test_shards_stay_beside_their_index(tmp_path):
    folder = without_weights(tmp_path / "model")
    index = {"weight_map": {"emb.0.weight": str(MOSHI / "model.safetensors")}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(StartupError, match="files beside it"):
        opened(folder)


@pytest.fixture
def fine_tune(tmp_path):
    """A LoRA as moshi-finetune saves it, and the weights that the reference makes of it."""
    import_or_skip("moshi")
    from moshi.modules import lora

    from demo_training.export import published_tensors
    from peers.references import load_checkpoint

    torch.manual_seed(0)
    model = load_checkpoint(MOSHI).get_moshi(dtype=torch.float32)
    lora.replace_all_linear_with_lora(model, rank=4, scaling=0.5)
    model.text_emb.weight.data += 1
    trained = {k: t for k, t in model.state_dict().items() if "lora" in k or k == "text_emb.weight"}
    (tmp_path / "run").mkdir()
    save_file(trained, tmp_path / "run" / "lora.safetensors")
    config = json.loads((MOSHI / "config.json").read_text())
    settings = {"lora": True, "lora_rank": 4, "lora_scaling": 0.5}
    (tmp_path / "run" / "config.json").write_text(json.dumps(config | settings))
    lora.replace_lora_with_linear(model)
    return tmp_path / "run" / "lora.safetensors", published_tensors(model)


@pytest.mark.parametrize("base", [MOSHI, CASES / "moshi-mlx-bf16"], ids=["pytorch", "mlx"])
def test_a_lora_merges_as_in_the_reference(fine_tune, base):
    path, merged = fine_tune
    source = opened(base, lora_file=path)
    for name, tensor in merged.items():
        torch.testing.assert_close(source.read(name).float(), tensor)
    assert not torch.allclose(merged["linears.0.weight"], TENSORS["linears.0.weight"].float())


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda t: t.pop("linears.1.lora_B.weight"), "linears.1.lora_B.weight is missing"),
        (change("linears.1.lora_B.weight", lambda t: t[:, :3]), "lora_B.weight has shape"),
        (lambda t: t.update({"linears.9.lora_A.weight": torch.ones(4, 64)}), "9.lora_A.* not exp"),
    ],
)
def test_a_wrong_lora_is_refused(fine_tune, damage, phrase):
    tensors = {name: tensor.clone() for name, tensor in load_file(fine_tune[0]).items()}
    damage(tensors)
    save_file(tensors, fine_tune[0])
    with pytest.raises(StartupError, match=phrase):
        opened(MOSHI, lora_file=fine_tune[0])
