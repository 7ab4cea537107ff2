"""Each published repository's files are found, and each of its tensors is accounted for."""

import json

import numpy as np
import pytest
import torch

import published
from antiphon import Codec, StartupError
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_cli.checkpoints.report import describe_checkpoint
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.manifest import MOSHI_7B, Manifest
from antiphon_runtime.checkpoint.mimi import tensors as mimi_tensors
from antiphon_runtime.settings import Settings
from helpers import FRAMES, antiphon, decibels, import_or_skip
from loading import load_lm

REPOSITORIES = published.repositories(MOSHI_7B)


@pytest.mark.parametrize("name", REPOSITORIES)
def test_the_files_resolve_and_every_tensor_is_accounted_for(tmp_path, monkeypatch, name):
    if name != "mimi":  # once is enough to hash its 385 MB
        monkeypatch.setattr(mimi_tensors, "identify_mimi", lambda *_: CodecIdentity())
    repository = REPOSITORIES[name]
    folder = repository.write(tmp_path / name)
    assert len(repository.table) == repository.count
    # Headers differ a little with the order of writing; the least matrix is larger than this.
    assert (folder / repository.lm).stat().st_size == pytest.approx(repository.size, abs=3000)

    report = describe_checkpoint(Settings(str(folder)))
    main = report.get("lm", report["codec"])
    assert (main["file"], main["layout"].split()[0]) == (repository.lm, repository.layout)
    if repository.mimi:
        assert (report["codec"]["file"], report["codec"]["layout"]) == (
            repository.mimi,
            "PyTorch layout, F32",
        )
        assert Manifest.open(str(folder)).tokenizer_file.name == repository.tokenizer


def test_hibikis_toml_means_what_its_json_means(tmp_path):
    folders = [REPOSITORIES[f"hibiki-1b-{n}-bf16"].write(tmp_path / n) for n in ("rs", "mlx")]
    rust, mlx = (vars(LmConfig.of(Manifest.open(str(folder)))) for folder in folders)
    assert rust | {"sampling": None} == mlx | {"sampling": None}


def test_info_sizes_a_checkpoint_for_its_callers_without_loading_it(tmp_path):
    folder = REPOSITORIES["moshiko-mlx-q4"].write(tmp_path / "moshiko")
    flags = ["--model", folder, "--callers", 10, "--device", "cpu", "--precision", "bfloat16"]
    lm = json.loads(antiphon("info", *flags, "--json").stdout)["lm"]
    ring = 1.573e9 * 3015 / 3000  # the window, and room to replay 16 frames at once
    assert lm["total_bytes"] == pytest.approx(15.376e9 + 10 * ring, rel=1e-3)
    text = antiphon("info", *flags).stdout
    assert "model.q4.safetensors (MLX layout, 4 bits in groups of 32)" in text
    assert "GB for 10 callers" in text


@torch.no_grad()
def test_the_transformers_layout_equals_that_library_over_several_windows(tmp_path):
    transformers = import_or_skip("transformers")
    config = transformers.MimiConfig(
        hidden_size=32, num_filters=4, num_hidden_layers=2, intermediate_size=48, head_dim=16,
        num_attention_heads=2, num_key_value_heads=2, sliding_window=20, upsample_groups=32,
        codebook_size=64, codebook_dim=8, vector_quantization_hidden_dimension=8, num_quantizers=9,
    )  # fmt: skip
    torch.manual_seed(0)
    library = transformers.MimiModel(config).eval()
    for name, tensor in library.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=(8 if tensor.shape[1] == 1 else 1) * tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0 if name.endswith("bias") else 1, 0.05)
    library.save_pretrained(tmp_path)
    expected = library.encode(torch.from_numpy(FRAMES).view(1, 1, -1)).audio_codes
    assert 2 * len(FRAMES) > 4 * config.sliding_window

    with Codec(model=tmp_path) as codec:
        codes = codec.encode(FRAMES.ravel(), codebooks=9)
        audio = codec.decode(codes)
    assert len(np.unique(codes[:, 0])) > 5
    assert codes.tolist() == expected[0].T.tolist()
    assert decibels(audio, library.decode(expected).audio_values[0, 0]) > 60
    with pytest.raises(StartupError, match="holds a codec and no LM"):
        load_lm(Settings(str(tmp_path)))
