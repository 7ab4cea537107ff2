"""`antiphon convert` keeps a model's results, and leaves a whole folder or none."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from antiphon import InvalidInput, StartupError
from antiphon_cli.checkpoints.export import export
from antiphon_cli.checkpoints.precision import load_alone
from antiphon_runtime.settings import Settings
from helpers import (
    CASES,
    GREEDY,
    HIBIKI,
    MOSHI,
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH,
    antiphon,
    assert_fails,
    copy_model,
    decibels,
    expected_tokens,
    import_or_skip,
    serve,
    tokens_of,
)
from kyutai_cases import CASE, KYUTAI_TTS
from loading import load_lm


def converted(case, parent, precision):
    export(Settings(str(case), precision=precision), "pytorch", parent / precision)
    return parent / precision


def test_float32_keeps_a_quantised_files_tokens_and_its_codec(tmp_path, running):
    case, output = CASES / "moshi-mlx-q4", tmp_path / "new" / "model"
    result = antiphon("convert", "--model", case, "-o", output, "--precision", "float32")
    assert result.returncode == 0, result.stderr
    with serve(output, only=("lm",)) as servers:
        servers.codec = running(MOSHI).codec
        assert tokens_of(servers.session(**GREEDY).stream(SPEECH)) == expected_tokens(case)


def test_the_reference_loads_what_is_written(tmp_path):
    import_or_skip("moshi")
    from demo_training.export import published_tensors
    from peers.references import load_checkpoint

    checkpoint = load_checkpoint(converted(CASES / "moshi-candle-bf16", tmp_path, "bfloat16"))
    for module, file in [(checkpoint.get_moshi(), "model"), (checkpoint.get_mimi(), "mimi")]:
        expected = load_file(MOSHI / f"{file}.safetensors")
        torch.testing.assert_close(published_tensors(module), expected, check_dtype=False)


@pytest.mark.parametrize("case", [MOSHI, HIBIKI, PERSONAPLEX], ids=lambda case: case.name)
def test_int8_is_smaller_close_and_complete(tmp_path, case):
    output = converted(case, tmp_path, "int8")
    before, after = (load_file(folder / "model.safetensors") for folder in (case, output))
    name = "depformer.layers.1.self_attn.in_proj_weight"
    assert after[name].dtype == torch.int8
    assert decibels(after[name] * after[f"{name}_scb"][:, None] / 127, before[name].float()) > 40
    original, rounded = (load_lm(Settings(str(folder))) for folder in (case, output))
    assert rounded.model.config == original.model.config
    assert rounded.codec == original.codec
    assert not original.personas or rounded.personas.describe().voices == ["NATF0"]


def test_kyutai_tts_keeps_its_speech_and_its_voices(tmp_path, running):
    with serve(converted(KYUTAI_TTS, tmp_path, "float32"), only=("lm",)) as servers:
        servers.codec = running(KYUTAI_TTS).codec
        CASE.check(CASE.speak(servers.session()))


def test_kyutai_tts_in_int8_rounds_its_cross_attention_too(tmp_path):
    output = converted(KYUTAI_TTS, tmp_path, "int8")
    name = "transformer.layers.0.cross_attention.in_proj_weight"
    assert load_file(output / "model.safetensors")[name].dtype == torch.int8
    before, after = (
        load_alone("lm", Settings(str(folder))).describe_checkpoint().open_tensors().read(name)
        for folder in (KYUTAI_TTS, output)
    )
    assert decibels(after, before.float()) > 40


@pytest.mark.parametrize(
    ("case", "format", "phrase"),
    [
        (POCKET_TTS, "pytorch", "Pocket TTS cannot be converted to pytorch; give --to gguf"),
        (KYUTAI_TTS, "gguf", "Kyutai TTS cannot be converted to gguf; give --to pytorch"),
    ],
)
def test_a_format_that_the_family_lacks_is_refused_by_name(tmp_path, case, format, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        export(Settings(str(case)), format, tmp_path / "out")


def test_a_checkpoint_of_format_1_still_opens(running):
    with serve(MOSHI, only=("lm",), lm_file=CASES / "version-1.safetensors") as servers:
        servers.codec = running(MOSHI).codec
        tokens = tokens_of(servers.session(**GREEDY).stream(SPEECH))
    assert tokens == expected_tokens(CASES / "moshi-pytorch-q8")


def test_a_later_format_is_refused(tmp_path):
    path = copy_model(MOSHI, tmp_path / "model") / "model.safetensors"
    save_file(load_file(MOSHI / path.name), path, {"antiphon.checkpoint": "99"})
    with pytest.raises(StartupError, match="later format"):
        load_lm(Settings(str(path.parent)))


def test_a_failure_leaves_nothing_and_nothing_is_overwritten(tmp_path):
    source = copy_model(MOSHI, tmp_path / "source")
    tensors = {name: t.clone() for name, t in load_file(source / "model.safetensors").items()}
    tensors["linears.7.weight"][0, 0] = torch.inf
    save_file(tensors, source / "model.safetensors")
    assert_fails(antiphon("convert", "--model", source, "-o", tmp_path / "out"), "linears.7.weight")
    assert list(tmp_path.iterdir()) == [source]
    assert_fails(antiphon("convert", "--model", MOSHI, "-o", source), "exists already")
    assert json.loads((source / "config.json").read_text())["dim"] == 64
