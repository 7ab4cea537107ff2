"""Pocket TTS's checkpoints: every head against upstream, the hub's layout, and GGUF."""

import json
import shutil
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from antiphon import InvalidInput, StartupError
from antiphon_cli.checkpoints.report import describe_checkpoint
from antiphon_lm.families.pocket.checkpoint.detection import LM
from antiphon_lm.families.pocket.checkpoint.pins import pins_of
from antiphon_lm.families.pocket.checkpoint.published import GATED, UNGATED
from antiphon_lm.families.pocket.checkpoint.variants import Variant
from antiphon_lm.families.pocket.engine import SpeechOptions, TokenizedPiece, TtsEngine
from antiphon_lm.families.pocket.gguf_export import write_gguf
from antiphon_lm.families.pocket.voices import parse_voice
from antiphon_runtime.scheduling.stepper import PaddedStepper, make_stepper
from antiphon_runtime.settings import Settings
from helpers import (
    CASES,
    POCKET_TTS,
    SPEECH,
    SPEECH_FILE,
    antiphon,
    decibels,
    import_or_skip,
    serve,
)
from json_tokenizer import as_json_tokenizer
from loaded import load_tts_model, open_checkpoint
from mock_hub import mock_hub, use_hub

TEXT = "Hello world, the quick brown fox."
EXPECTED = load_file(POCKET_TTS / "expected.safetensors")
TENSORS = load_file(POCKET_TTS / "model.safetensors")


def audio_of(session, text=TEXT, **options):
    return np.concatenate([chunk.audio for chunk in session.speak(text, **options)])


@pytest.mark.parametrize("stepper", [make_stepper, PaddedStepper])
def test_the_cases_noise_gives_its_latents(stepper):
    model = load_tts_model(POCKET_TTS)
    engine, rows = TtsEngine(model, 6, stepper), iter(EXPECTED["noise"].numpy())
    voice = parse_voice((POCKET_TTS / "voice.safetensors").read_bytes(), model)
    given, tokens = (
        SimpleNamespace(standard_normal=lambda _: next(rows)),
        EXPECTED["tokens"].tolist(),
    )
    for slot in range(5):
        engine.reset(slot, SpeechOptions(voice, temperature=1, steps=1 + slot))
        engine.begin(
            slot, TokenizedPiece(tokens, 3, np.random.default_rng(slot) if slot else given)
        )
    answers = [engine.step(range(5), [[None]] * 5)[0][0] for _ in range(8)]
    latents = (np.array([a.latent for a in answers]) - model.latent_mean) / model.latent_deviation
    assert decibels(latents, EXPECTED["noisy_latents"]) > 80


@pytest.mark.parametrize(
    ("variant", "steps"),
    [
        ("french_24l", 3),
        ("english_2026-01", 1),
        ("english_drifting_26-09", 1),
        ("english_18m_2026-10", 1),
        ("english_7m_2026-10", 1),
        ("english_2m_refl_2026-10", 1),
    ],
)
def test_each_kind_of_variant_equals_upstream(tmp_path, monkeypatch, variant, steps):
    pocket_tts = import_or_skip("pocket_tts")
    from peers.pocket_reference import load_reference, write_checkpoint

    folder, text = write_checkpoint(tmp_path / variant, variant, full_size=False), "the fox; a dog"
    reference = load_reference(folder)
    state = reference.get_state_for_audio_prompt(torch.from_numpy(SPEECH)[None])
    pocket_tts.export_model_state(state, tmp_path / "voice.safetensors")
    ours = np.random.default_rng([7, 0]).standard_normal((100, 32)) * 0.3**0.5
    noise = iter([ours[0], *ours])  # upstream spends a draw on the text
    monkeypatch.setattr(torch.nn.init, "normal_", lambda x, **_: x.copy_(torch.tensor(next(noise))))
    reference.sampler_decode_steps = steps
    expected = reference.generate_audio(state, text)
    assert len(expected) > 20 * 1920, "past the decoder's window"
    with serve(folder) as servers:
        for voice in (SPEECH_FILE, tmp_path / "voice.safetensors"):
            audio = audio_of(servers.session(voice=voice, seed=7), text, steps=steps)
            assert decibels(audio, expected) > 50
        if "7m" in variant:
            with pytest.raises(InvalidInput, match="only one step"):
                audio_of(servers.session(voice=SPEECH_FILE), steps=2)
        with pytest.raises(InvalidInput, match="another model"):
            audio_of(servers.session(voice=POCKET_TTS / "voice.safetensors"))
        with pytest.raises(InvalidInput, match="cloned for other weights"):
            audio_of(servers.session(voice=CASES / "version-1.voice"))


def without_encoder():
    return {name: t * (not name.startswith("mimi.encoder")) for name, t in TENSORS.items()}


@pytest.mark.parametrize("may_clone", [True, False], ids=["accepted", "gated"])
def test_the_hubs_folders_tokenizers_and_voices(tmp_path, monkeypatch, may_clone):
    full, stripped = (tmp_path / name / "languages" / "italian" for name in ("full", "open"))
    (stripped / "embeddings").mkdir(parents=True)
    full.mkdir(parents=True)
    save_file(TENSORS, full / "model.safetensors")
    save_file(without_encoder(), stripped / "model.safetensors")
    as_json_tokenizer(stripped / "tokenizer.json")
    shutil.copy(POCKET_TTS / "voice.safetensors", stripped / "embeddings" / "giovanni.safetensors")
    gated, *ungated = pins_of(Variant.named("italian"))
    repositories = {f"{UNGATED}@{commit}": tmp_path / "open" for commit in ungated}
    repositories[f"{GATED}@{gated}" if may_clone else GATED] = may_clone and tmp_path / "full"
    with mock_hub(repositories) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        with serve("kyutai/pocket-tts/italian") as servers:
            assert len(servers.session().info().lm.speech.voices) == 27
            assert decibels(audio_of(servers.session(temperature=0)), EXPECTED["output_pcm"]) > 50
            cloning = servers.session(temperature=0, voice=POCKET_TTS / "voice.wav")
            if may_clone:
                assert decibels(audio_of(cloning), EXPECTED["output_pcm"]) > 50
            else:
                with pytest.raises(InvalidInput, match=r"has no encoder.*HF_TOKEN"):
                    audio_of(cloning)
    downloaded = open_checkpoint(stripped)
    assert (downloaded.variant.name, list(downloaded.voice_files)) == ("italian", ["giovanni"])


def saved(folder, tensors):
    folder.mkdir()
    shutil.copy(POCKET_TTS / "tokenizer.model", folder)
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("name", "tensor", "phrase"),
    [
        ("flow_lm.out_norm.weight", None, "out_norm.weight is missing"),
        ("flow_lm.flow_net.time_embed.1.freqs", None, "freqs is missing"),
        ("mimi.decoder.model.5.convtr.weight", torch.ones(16, 8, 8), "convtr.weight has shape"),
        ("stray", torch.ones(1), "stray is not expected"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(tmp_path, name, tensor, phrase):
    tensors = {key: t for key, t in (TENSORS | {name: tensor}).items() if t is not None}
    with pytest.raises(StartupError, match=phrase):
        describe_checkpoint(Settings(str(saved(tmp_path / "model", tensors))))


def test_an_unknown_variant_lists_the_known_ones():
    with pytest.raises(StartupError, match=r"unknown variant 'klingon'.*french_24l"):
        open_checkpoint("kyutai/pocket-tts/klingon")


def test_gguf_has_what_llama_cpp_reads(tmp_path):
    result = antiphon("convert", "--model", POCKET_TTS, "--to", "gguf", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    mmproj, backbone = map(gguf.GGUFReader, sorted((tmp_path / "out").iterdir()))
    fields = [{key: f.contents() for key, f in file.fields.items()} for file in (backbone, mmproj)]
    assert fields[0].items() >= {
        "general.architecture": "pockettts", "pockettts.block_count": 2,
        "pockettts.attention.head_count": 2, "pockettts.context_length": 4096,
        "tokenizer.ggml.model": "t5", "tokenizer.ggml.add_bos_token": False,
    }.items()  # fmt: skip
    assert fields[0]["tokenizer.ggml.tokens"][320:] == [
        "<|pad|>",
        "<|bos_before_voice|>",
        "<|audio_bos|>",
    ]
    assert fields[0]["tokenizer.ggml.token_type"][319:] == [1, 3, 3, 3]
    assert fields[1].items() >= {
        "general.architecture": "clip", "general.type": "mmproj", "clip.audio.num_mel_bins": 1,
        "clip.audio.projector_type": "pockettts_spkenc", "clip.has_gen_audio_encoder": True,
        "clip.gen.audio.projector_type": "pockettts_gen", "clip.gen.audio.projection_dim": 128,
        "clip.gen.audio.model_variant": "english", "clip.audio.feed_forward_length": 192,
    }.items()  # fmt: skip

    stored = {tensor.name: tensor for tensor in [*backbone.tensors, *mmproj.tensors]}
    assert {t.name for t in mmproj.tensors} == {name for name in stored if name.startswith("a.")}
    assert len(stored) == len(TENSORS) - 2 + 2 * 6  # two are folded, and six split in three
    lm = {name.removeprefix(LM): tensor.float() for name, tensor in TENSORS.items()}
    start = (lm["input_linear.weight"] @ lm["bos_emb"])[None].bfloat16()
    codec_qkv = lm["mimi.decoder_transformer.transformer.layers.1.self_attn.in_proj.weight"]
    for name, kind, expected in [
        (
            "token_embd.weight",
            "BF16",
            torch.cat([lm["conditioner.embed.weight"], lm["bos_before_voice"][0], start]),
        ),
        (
            "blk.1.attn_k.weight",
            "BF16",
            lm["transformer.layers.1.self_attn.in_proj.weight"][128:256],
        ),
        ("blk.0.ffn_norm.bias", "F32", lm["transformer.layers.0.norm2.bias"]),
        ("a.gen.wav.tfm.blk.1.attn_v.weight", "BF16", codec_qkv[256:]),
        (
            "a.blk.0.ls2.weight",
            "F32",
            lm["mimi.encoder_transformer.transformer.layers.0.layer_scale_2.scale"],
        ),
        ("a.speaker_proj.weight", "BF16", lm["speaker_proj_weight"]),
        ("a.gen.emb_std", "F32", lm["emb_std"]),
        ("a.gen.flow.time.1.norm", "F32", lm["flow_net.time_embed.1.mlp.3.alpha"]),
        ("a.gen.flow.blk.1.ada.bias", "F32", lm["flow_net.res_blocks.1.adaLN_modulation.1.bias"]),
        ("a.seanet.blk.1.scale_conv.weight", "F16", lm["mimi.encoder.model.6.conv.weight"]),
        ("a.seanet.blk.2.res_conv2.weight", "F16", lm["mimi.encoder.model.7.block.3.conv.weight"]),
        (
            "a.gen.wav.seanet.blk.0.res_conv1.weight",
            "F16",
            lm["mimi.decoder.model.3.block.1.conv.weight"],
        ),
        (
            "a.gen.wav.seanet.blk.2.scale_conv.weight",
            "F16",
            lm["mimi.decoder.model.8.convtr.weight"],
        ),
        ("a.gen.wav.upsample.weight", "F16", lm["mimi.upsample.convtr.convtr.weight"]),
        ("a.gen.wav.quant_out.weight", "BF16", lm["mimi.quantizer.output_proj.weight"][:, :, 0]),
    ]:
        tensor = stored[name]
        assert tensor.tensor_type.name == kind, name
        assert decibels(gguf.dequantize(tensor.data, tensor.tensor_type), expected) > 90, name


def test_what_llama_cpp_cannot_run_is_refused_by_name(tmp_path):
    drifting = {name: tensor for name, tensor in TENSORS.items() if "time_embed" not in name}
    for name, tensors, phrase in [
        ("english_drifting_26-09", drifting, "cannot run english_drifting_26-09"),
        ("english", without_encoder(), "has no encoder"),
    ]:
        with pytest.raises(InvalidInput, match=phrase):
            write_gguf(open_checkpoint(saved(tmp_path / name, tensors)), tmp_path, "bfloat16")


def test_info_describes_it():
    report = json.loads(antiphon("info", "--model", POCKET_TTS, "--json").stdout)
    assert report["type"] == "pocket-tts"
    parameters = report["lm"]["parameters"] + report["codec"]["parameters"]
    assert parameters == sum(tensor.numel() for tensor in TENSORS.values())
