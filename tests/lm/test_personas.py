"""PersonaPlex: each caller's own voice and role, through the real services."""

import io
import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from antiphon import InvalidInput, StartupError, VoiceName
from antiphon.v1 import lm_pb2
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_runtime.cache import ByteLimitedCache
from antiphon_runtime.settings import Settings
from helpers import (
    GREEDY,
    PERSONAPLEX,
    SPEECH,
    SPEECH_FILE,
    RawStream,
    antiphon,
    copy_model,
    expected_tokens,
    serve,
    tokens_of,
)
from loading import load_lm

ROLE, RECORDING = "You are a kind voice.", PERSONAPLEX / "voice.wav"
EXPECTED = expected_tokens(PERSONAPLEX)  # the reference answers a frame later, so it has one fewer
with tarfile.open(PERSONAPLEX / "voices.tgz") as _archive:
    VOICE = _archive.extractfile("voices/NATF0.pt").read()


def converse(servers, **options):
    return tokens_of(servers.session(**GREEDY, **options).stream(SPEECH))


@pytest.mark.parametrize("voice", ["NATF0", "NATF0.pt", RECORDING, str(RECORDING)])
@pytest.mark.parametrize("prompt", [ROLE, f" <system> {ROLE} <system>\n"])
def test_a_stored_or_recorded_voice_gives_the_references_tokens(personaplex, voice, prompt):
    assert converse(personaplex, voice=voice, prompt=prompt)[:-1] == EXPECTED


def test_a_recordings_level_does_not_matter(personaplex, tmp_path):
    samples, rate = soundfile.read(RECORDING)
    soundfile.write(tmp_path / "quiet.wav", samples / 8, rate, "FLOAT")
    assert converse(personaplex, voice=tmp_path / "quiet.wav", prompt=ROLE)[:-1] == EXPECTED


def test_callers_never_get_each_others_persona(personaplex):
    personas = [
        {"voice": voice, "prompt": prompt}
        for voice in (None, "NATF0", SPEECH_FILE)
        for prompt in (None, ROLE, "Be curt. " * 12)
    ]
    with serve(PERSONAPLEX, only=("lm",), prompt_cache=0, slots=1) as uncached:
        uncached.codec = personaplex.codec
        alone = []
        for persona in personas:
            alone.append(converse(uncached, **persona))
            uncached.wait_until_empty()
    assert len(set(map(tuple, alone))) == len(personas)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda persona: converse(personaplex, **persona), personas * 2))
    assert together == alone * 2


def test_a_prompt_goes_in_pieces_and_is_cached():
    lm = load_lm(Settings(str(PERSONAPLEX)))
    prompt = lm.personas.prompt(lm_pb2.Persona(voice_name="NATF0", prompt=ROLE * 4))
    engine = LmEngine(lm.model, 3, prompt_cache_bytes=1 << 20)
    options = SlotOptions(Sampling(0.8, 0.7, 0, 0), 1, prompt)
    first, second = engine.reset(0, options), engine.reset(1, options)
    pieces = 1
    while not first(alone=False):
        pieces += 1
    assert pieces == -(-(len(prompt.own) - 1) // 16) > 2
    assert second(alone=False), "it finds the first one's work"
    assert engine.reset(2, options) is None
    for _ in range(5):
        answers = engine.step([0, 1, 2], [[Input(prompt.heard[-1], np.full(9, -1))]] * 3)
        assert answers[0] == answers[1] == answers[2]


def test_the_cache_keeps_its_limit_and_what_was_used_last():
    cache = ByteLimitedCache(10)
    for key, size in [("a", 4), ("b", 4), ("huge", 11)]:
        cache.put(key, key, size)
    cache.get("a")
    cache.put("c", "c", 5)
    assert [cache.get(key) for key in ("a", "b", "huge", "c")] == ["a", None, None, "c"]
    assert cache._entries.currsize == 9


def with_eight_steps(folder):
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        *_, number = [-1, *(int(part) for part in name.split(".") if part.isdigit())]
        if name.startswith("depformer.") and "self_attn" in name:
            tensors[name] = tensor[: len(tensor) // 2].clone()
        elif name.startswith("emb.") or number < 8 - name.startswith("depformer_emb"):
            tensors[name] = tensor.clone()
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_an_eight_step_file_loads_and_voices_may_be_loose(personaplex, tmp_path):
    folder = with_eight_steps(copy_model(PERSONAPLEX, tmp_path / "model"))
    (folder / "voices.tgz").unlink()
    (folder / "voices").mkdir()
    (folder / "voices" / "mine.pt").write_bytes(VOICE)
    with serve(folder, only=("lm",)) as servers:
        servers.codec = personaplex.codec
        assert converse(servers, voice="mine", prompt=ROLE)[:-1] == EXPECTED


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"voice": "NOBODY"}, "unknown voice 'NOBODY'.*NATF0"),
        ({"voice": "absent.wav"}, "absent.wav"),
        ({"voice": PERSONAPLEX / "config.json"}, "config.json is not audio"),
        ({"prompt": "word " * 300}, "too long.*288"),
        ({"prompt": "word " * 30_000}, "too long"),
        ({"prompt": "\ud800"}, "not valid Unicode"),
    ],
)
def test_a_wrong_persona_is_refused(personaplex, options, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        converse(personaplex, **options)


@pytest.mark.parametrize(
    ("seconds", "level", "phrase"), [(0.1, 1, "short"), (30, 1, "long"), (2, 0, "silent")]
)
def test_an_unusable_recording_is_refused(personaplex, tmp_path, seconds, level, phrase):
    soundfile.write(
        tmp_path / "voice.wav", level * np.resize(SPEECH, int(seconds * 24_000)), 24_000
    )
    with pytest.raises(InvalidInput, match=phrase):
        converse(personaplex, voice=tmp_path / "voice.wav")


def test_a_name_never_reaches_a_file_and_codes_are_checked(personaplex, tmp_path):
    (outside := tmp_path / "outside.pt").write_bytes(VOICE)
    names = [str(outside), os.path.relpath(outside, PERSONAPLEX / "voices"), "../voices/NATF0", ""]
    recordings = [[], [1] * 7, [2048] * 8, [-1] * 8]
    for persona in [{"voice_name": n} for n in names] + [
        {"recording": {"codes": r}} for r in recordings
    ]:
        with RawStream(personaplex, "Generate") as stream:
            assert (
                stream.send(config={"persona": persona}).status()[0]
                == grpc.StatusCode.INVALID_ARGUMENT
            )


@pytest.mark.parametrize("options", [{"voice": "NATF0"}, {"voice": RECORDING}, {"prompt": ROLE}])
def test_other_models_take_no_persona(servers, options):
    with pytest.raises(InvalidInput, match="takes no voice or prompt"):
        converse(servers, **options)


def altered_voice(**changes):
    torch.save(torch.load(io.BytesIO(VOICE)) | changes, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "phrase"),
    [
        ("../escape.pt", VOICE, r"holds \.\./escape\.pt"),
        ("voices/run.sh", b"", "holds voices/run.sh"),
        ("voices/link.pt", None, "holds voices/link.pt"),
        ("voices/a.pt", VOICE[:500], "a.pt .* is truncated"),
        ("voices/a.pt", altered_voice(extra=torch.ones(1)), "holds .*extra"),
        ("voices/a.pt", altered_voice(cache=shutil.rmtree), "shutil.rmtree"),
        ("voices/a.pt", altered_voice(embeddings=torch.ones(9, 1, 1, 8)), "another model"),
        ("voices/a.pt", altered_voice(cache=torch.full((1, 17, 4), 5000)), "out of range"),
    ],
    ids=range(8),
)
def test_an_archive_with_anything_unexpected_is_refused(tmp_path, name, data, phrase):
    folder, member = copy_model(PERSONAPLEX, tmp_path / "model"), tarfile.TarInfo(name)
    if data is None:
        member.type, member.linkname = tarfile.SYMTYPE, "../config.json"
    member.size = len(data or b"")
    with tarfile.open(folder / "voices.tgz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO(data or b""))
    with pytest.raises(StartupError, match=phrase):
        load_lm(Settings(str(folder)))


def test_every_listed_voice_can_be_chosen_and_other_files_are_passed_over(personaplex, tmp_path):
    folder, names = copy_model(PERSONAPLEX, tmp_path / "model"), ["anna (1)", "anna.v2", "Zoë.wav"]
    litter = ["README.md", "voices/README", "voices/._anna.pt", "__MACOSX/voices/._anna.pt"]
    with tarfile.open(folder / "voices.tgz", "w:gz") as archive:
        for name in [*litter, *(f"voices/{name}.pt" for name in names)]:
            member, data = tarfile.TarInfo(name), b"notes" if name in litter else VOICE
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    (folder / "voices").mkdir()
    (folder / "voices" / "._anna.pt").write_text("notes")
    with serve(folder, only=("lm",)) as servers:
        servers.codec = personaplex.codec
        assert list(servers.session().info().lm.personas.voices) == sorted(names)
        for name in names:
            assert converse(servers, voice=name, prompt=ROLE)[:-1] == EXPECTED
        with pytest.raises(InvalidInput, match=r"did you mean anna\.v2\?"):
            converse(servers, voice="ana v2")
        with pytest.raises(InvalidInput, match="unknown voice"):
            converse(servers, voice=VoiceName(RECORDING))


def test_a_fine_tune_that_also_predicts_the_caller_is_served_as_moshi(personaplex, tmp_path):
    """As J-Moshi's code saves it: sixteen depth steps, and no `config.json`."""
    folder = copy_model(PERSONAPLEX, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    assert (config["n_q"], config["dep_q"]) == (16, 16)
    kwargs = {key: value for key, value in config.items() if key not in ("model_type", "version")}
    (folder / "config.json").unlink()
    (folder / "moshi_lm_kwargs.json").write_text(json.dumps(kwargs))
    plain = with_eight_steps(copy_model(PERSONAPLEX, tmp_path / "plain"))
    (plain / "config.json").write_text(json.dumps(kwargs | {"dep_q": 8}))
    with serve(folder, only=("lm",)) as tuned, serve(plain, only=("lm",)) as usual:
        tuned.codec = usual.codec = personaplex.codec
        assert not tuned.session().info().lm.HasField("personas")
        assert converse(tuned) == converse(usual)


def test_the_commands_take_and_list_voices(personaplex):
    flags = ["--voice", "NATF0", "--prompt", ROLE, "--temperature", 0, "--text-temperature", 0]
    lines = antiphon("talk", SPEECH_FILE, "--json", *flags, *personaplex.flags).stdout.splitlines()
    assert f'"text_token": {EXPECTED[5][0]}, "codes": {list(EXPECTED[5][1:])}' in lines[5]
    assert "NATF0" in antiphon("info", *personaplex.flags).stdout
