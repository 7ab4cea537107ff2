"""Kyutai TTS against the `moshi` package where no case exists, and its published checkpoints."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

import published
from antiphon import InvalidInput, Session, StartupError
from antiphon_cli.checkpoints.report import describe_checkpoint
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.random_checkpoints import SHAPES
from antiphon_runtime.checkpoint.repository import read_json
from antiphon_runtime.settings import Settings
from helpers import CASES, FRAMES, SPEECH_FILE, assert_same, decibels, import_or_skip, serve
from kyutai_cases import SMALL_SHAPE, audio_of, word_steps
from peers.references import load_checkpoint
from random_models import write_kyutai_tts
from relay import Relay

moshi = import_or_skip("moshi")

TEXT = 'So bada: kilo <break time="0.3s"/> to (me), ab ba.'
LARGE = read_json(CASES / "configs" / "tts-1.6b-en_fr.json")
PUBLIC = LARGE | {
    "dim": 1024,
    "num_layers": 24,
    "text_card_out": 5,
    "n_q": 16,
    "dep_q": 16,
    "delays": [0, 0, *[2] * 15],
    "depformer_weights_per_step_schedule": [*range(8), *[8] * 8],
    "conditioners": {},
    "fuser": LARGE["fuser"] | {"sum": [], "cross": [], "cross_attention_pos_emb": False},
    "cross_attention": False,
    "model_id": {"sig": "d6ef30c7", "epoch": 1000},
    "moshi_name": "dsm_tts_d6ef30c7@1000.safetensors",
}


def write(folder, config):
    return write_kyutai_tts(folder, config, seed=4)


def load_reference(folder, **options):
    from moshi.models.tts import TTSModel

    return TTSModel.from_checkpoint_info(
        load_checkpoint(folder), dtype=torch.float32, temp=0, n_q=4, **options
    )


@torch.no_grad()
def assert_equals_reference(chunks, model, turns, attributes=(), prefix=None):
    entries = model.prepare_script(turns, padding_between=1)
    result = model.generate([entries], attributes, None if prefix is None else [prefix])
    codes = torch.cat(result.frames[model.delay_steps :], dim=2)[:, 1:]
    skipped = 0 if prefix is None else prefix.shape[1]
    assert [chunk.codes.tolist() for chunk in chunks] == codes[0].T[skipped:].tolist()
    assert word_steps(chunks) == [
        (word, step - skipped) for word, step in result.all_transcripts[0]
    ]
    assert decibels(audio_of(chunks), model.mimi.decode(codes)[0, 0, skipped * 1920 :]) > 60


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """A small model like the 0.75B, and its services."""
    folder = write(tmp_path_factory.mktemp("public"), PUBLIC | SMALL_SHAPE)
    with serve(folder, slots=4) as servers:
        yield folder, servers


def test_a_recording_is_continued_with_any_guidance_in_one_batch(public):
    folder, servers = public
    calls = [(SPEECH_FILE, 3), (SPEECH_FILE, 1), (None, None)]

    def speak(voice, guidance):
        return list(servers.session(voice=voice, temperature=0).speak(TEXT, guidance=guidance))

    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(speak, *zip(*calls, strict=True)))
    model = load_reference(folder)
    with torch.no_grad():
        codes = model.mimi.encode(torch.from_numpy(FRAMES).view(1, 1, -1))[0, :, :-2]
    prefix = torch.cat([torch.full_like(codes[:1], -1), codes])
    for (voice, guidance), chunks in zip(calls, results, strict=True):
        model.cfg_coef = guidance or 2
        assert_equals_reference(chunks, model, [TEXT], prefix=prefix if voice else None)


def test_a_saved_voice_is_the_recordings_and_its_speech_resumes(public, tmp_path):
    _, servers = public
    servers.session(voice=SPEECH_FILE).save_voice(saved := tmp_path / "saved.safetensors")
    expected, chunks = list(servers.session(voice=SPEECH_FILE, seed=2).speak(TEXT * 4)), []
    with Relay(servers.lm) as lm:
        for chunk in Session(servers.codec, lm.address, voice=saved, seed=2).speak(TEXT * 4):
            chunks.append(chunk)
            if chunk.index % 50 == 0:
                lm.cut()
        assert lm.connections > 2
    assert_same(chunks, expected)
    with pytest.raises(InvalidInput, match="unknown voice 'alba'; this model's voice is a record"):
        next(servers.session(voice="alba").speak(TEXT))


def test_other_shapes_delays_and_a_dialogue_that_the_second_voice_opens(tmp_path):
    changes = {
        "context": 9,
        "delays": [0, 0, 1, 3, 1],
        "depformer_low_rank_embeddings": None,
        "tts_config": {"audio_delay": 0.4, "second_stream_ahead": 1},
        "fuser": LARGE["fuser"] | {"cross_attention_pos_emb_scale": 0.5},
    }
    folder, turns = write(tmp_path, LARGE | SMALL_SHAPE | changes), ["", TEXT, "Ba.", "", "Ab ab."]
    model = load_reference(folder, padding_bonus=1)
    save_file(model.lm.state_dict(), folder / LARGE["moshi_name"])  # under the package's own names
    with serve(folder, slots=1) as servers:
        session = servers.session(voice="voice-5", temperature=0)
        options = {"second_voice": "voice-2", "guidance": 4, "padding_bonus": 1}
        chunks = list(session.speak("<turn/>".join(turns), **options))
    voices = [next(folder.glob(f"voices/voice-{number}.*")) for number in (5, 2)]
    assert_equals_reference(chunks, model, turns, [model.make_condition_attributes(voices, 4.0)])


def published_table(model, text_classes, has_voices):
    """The tensors as the repositories are described, apart from the loader's own table."""
    dim, shapes = model.dim, published.pytorch(model)
    shapes["text_linear.weight"] = (text_classes, dim)
    for name in ("out1", "out2"):
        shapes[f"text_emb.{name}.weight"] = (dim, dim)
        shapes[f"depformer_text_emb.{name}.weight"] = (1024, 128)
    if not has_voices:
        return published.typed(shapes)
    for layer in (f"transformer.layers.{index}" for index in range(model.layers)):
        shapes[f"{layer}.cross_attention.in_proj_weight"] = (3 * dim, dim)
        shapes[f"{layer}.cross_attention.out_proj.weight"] = (dim, dim)
        shapes[f"{layer}.norm_cross.weight"] = shapes[f"{layer}.norm_cross.bias"] = (dim,)
    parts = {"cfg.embed.weight": (8, 16), "control.embed.weight": (2, 2048)}
    for name, width in {"speaker_wavs": 512, "cfg": 16, "control": 2048}.items():
        parts |= {f"{name}.output_proj.weight": (dim, width), f"{name}.learnt_padding": (1, 1, dim)}
    conditioners = {f"condition_provider.conditioners.{name}": s for name, s in parts.items()}
    return published.typed(shapes) | published.typed(conditioners, "F32")


@pytest.mark.parametrize(
    ("config", "preset", "sizes", "count", "size"),
    [
        (LARGE, "tts-1.6b", (2048, 16, 5632, 8000, 32, 32, 11), 418, 3_683_719_712),
        (PUBLIC, "tts-0.75b", (1024, 24, 2816, 8000, 16, 16, 9), 312, 1_560_040_168),
    ],
)
def test_every_published_tensor_is_accounted_for(tmp_path, config, preset, sizes, count, size):
    model = published.Model(*sizes, depth_layers=4, depth_hidden=2048, rank=128)
    table = published_table(model, config["text_card_out"] or 8000, config["cross_attention"])
    names = (config["mimi_name"], config["tokenizer_name"])
    repository = published.Repository(config["moshi_name"], table, count, size, "", config, *names)
    folder = repository.write(tmp_path / "model")
    assert len(table) == count
    assert (folder / repository.lm).stat().st_size == pytest.approx(size, abs=3000)
    report = describe_checkpoint(Settings(str(folder)))
    assert (report["type"], report["lm"]["layout"]) == ("tts", "PyTorch layout, BF16")
    random_shapes = tensor_shapes(KyutaiConfig.parse(SHAPES[preset].args[0], ""))
    assert random_shapes == {name: shape for name, (_, shape) in table.items()}


@pytest.mark.parametrize(
    "change",
    [
        {"demux_second_stream": False},
        {"cross_attention": False},
        {"dep_q": 16},
        {"tts_config": LARGE["tts_config"] | {"multistream": True}},
        {"fuser": LARGE["fuser"] | {"sum": ["cfg"]}},
        {"conditioners": LARGE["conditioners"] | {"mood": {"type": "lut"}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_architecture_is_refused_by_its_key(change):
    with pytest.raises(StartupError, match=f"^config: {next(iter(change))}"):
        KyutaiConfig.parse(LARGE | change, "config")
