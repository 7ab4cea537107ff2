"""Codecs are the same if their weights are, and so are LMs."""

import hashlib

import pytest
from safetensors.torch import save, save_file

from antiphon.transport.identity import MOSHIS_MIMI, is_same_codec
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_cli.checkpoints.export import export
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi, open_tensors
from antiphon_runtime.settings import Overrides, Settings
from helpers import CASES, MOSHI
from loading import load_lm

KYUTAI_MIMI = "bac7e85083dcded655d24eaadde7e6eea34c0da1b35fa2d284e641bd2b942a5e"


def identify(file=None):
    return identify_mimi(Manifest.open(str(MOSHI), Overrides(mimi_file=file and str(file))), 64)


def test_a_codec_is_its_weights_whatever_the_file(tmp_path):
    manifest = Manifest.open(str(MOSHI))
    tensors = open_tensors(manifest, MimiConfig.of(manifest))
    canonical = {name: tensors.read(name).clone() for name in tensors.shapes}
    assert identify().sha256 == hashlib.sha256(save(canonical)).hexdigest()

    respelled = {n.replace("in_proj_weight", "in_proj.weight"): t for n, t in canonical.items()}
    save_file(respelled, tmp_path / "same.safetensors", {"any": "metadata"})
    same = identify(tmp_path / "same.safetensors")
    assert same.sha256 != same.weights_sha256 == identify().sha256
    assert is_same_codec(same, identify())

    name = "quantizer.rvq_first.vq.layers.0._codebook.embedding_sum"
    save_file(canonical | {name: canonical[name].flip(0)}, tmp_path / "other.safetensors")
    assert not is_same_codec(identify(tmp_path / "other.safetensors"), identify())


@pytest.mark.parametrize(
    "other",
    [
        {"file_name": "model.safetensors", "sha256": KYUTAI_MIMI},
        {"file_name": "mimi-pytorch-e351c8d8@125.safetensors"},
        {"file_name": "mine.pt", "sha256": "ab", "weights_sha256": MOSHIS_MIMI},
    ],
)
def test_the_published_files_are_one_codec_even_to_a_server_that_lacks_them(other):
    moshis = CodecIdentity(
        file_name="tokenizer-e351c8d8-checkpoint125.safetensors", sha256=MOSHIS_MIMI
    )
    assert is_same_codec(CodecIdentity(**other), moshis)
    assert is_same_codec(CodecIdentity(**other), CodecIdentity(sha256=KYUTAI_MIMI))
    assert not is_same_codec(CodecIdentity(**other), CodecIdentity(file_name="mimi-dbaa9758@125"))


def test_an_lms_fingerprint_outlives_its_layout_and_its_precision(tmp_path):
    def fingerprint(folder, precision="auto"):
        return load_lm(Settings(str(folder), precision=precision)).describe().fingerprint

    export(Settings(str(MOSHI), precision="float32"), "pytorch", tmp_path / "wide")
    same = [fingerprint(tmp_path / "wide"), fingerprint(CASES / "moshi-mlx-bf16", "int8")]
    assert same == [fingerprint(MOSHI)] * 2
    assert fingerprint(CASES / "moshi-mlx-q4") != fingerprint(MOSHI)
