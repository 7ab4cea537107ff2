"""The wheel alone, with the newest dependencies, outside the checkout. Run `make test-plain`.

Only these tests and their references run in the development environment. Every command under test
is the installed one.
"""

import contextlib
import json
import os
import re
import subprocess
import urllib.request
from importlib import metadata
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
from safetensors.numpy import load_file

from antiphon.transport.identity import MOSHIS_MIMI
from antiphon_runtime.settings import DEMO_CLIP
from helpers import POCKET_TTS, ROOT, decibels, wait_until
from installing import SOURCE_FOLDERS
from json_tokenizer import pocket_with_json_tokenizer
from peers.sentences import spoken_sentences

PLAIN = (ROOT / ".venv-plain").resolve()
COMMAND = PLAIN / "bin" / "antiphon"
APART = {
    "cwd": PLAIN,
    "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    "text": True,
}
SAID = "three one four one five"


def run(*arguments):
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, **APART)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@contextlib.contextmanager
def serving(log, *arguments):
    """Gives a function that waits for a pattern in the log, which must end with no warning."""
    command = [COMMAND, "serve", *arguments, "--codec-port=0", "--lm-port=0", "--slots=2"]

    def logged(pattern):
        wait_until(lambda: re.search(pattern, log.read_text()) or server.poll() is not None, 280)
        assert server.poll() is None, log.read_text()
        return re.search(pattern, log.read_text())[1]

    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **APART) as server:
        try:
            yield logged
        finally:
            server.terminate()
            print(log.read_text())
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"info"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The flags that reach a model of every family, and the gateway's URL."""
    folder = tmp_path_factory.mktemp("plain")
    models = ["demo", "demo-stt", "demo-tts", pocket_with_json_tokenizer(folder / "pocket")]
    flags = [f"--model={model}" for model in models]
    with serving(folder / "log", *flags, "--web", "--web-port=0") as logged:
        yield logged('"Ready: (.*?)"').split(), logged('"Open (.*?)"')


def test_it_has_all_the_source_and_nothing_that_holds_a_dependency_back():
    assert not PLAIN.is_relative_to(ROOT)
    (site,) = PLAIN.glob("lib/*/site-packages")
    for folder in SOURCE_FOLDERS:
        for path in (ROOT / folder).glob("antiphon*/**/*.py"):
            assert (site / path.relative_to(ROOT / folder)).read_bytes() == path.read_bytes()
    installed = {distribution.name for distribution in metadata.distributions(path=[str(site)])}
    assert "antiphon" in installed
    assert not installed & {"matplotlib", "moshi", "pytest", "transformers"}


def test_a_dialogue_is_answered_and_transcribed(served, tmp_path):
    assert run("talk", DEMO_CLIP, "-o", tmp_path / "reply.mp3", *served[0]) == SAID
    assert run("transcribe", tmp_path / "reply.mp3", *served[0]) == SAID


def test_kyutai_tts_is_understood_through_the_gateway(served, tmp_path):
    flags, url = served
    run("say", "2 7 1", "-o", tmp_path / "said.wav", "--lm-name=demo-tts", *flags)
    recording = (tmp_path / "said.wav").read_bytes()
    with urllib.request.urlopen(f"{url}/api/asr-streaming", recording) as answer:
        words = [message["text"] for message in json.load(answer) if message["type"] == "Word"]
    assert words == ["two", "seven", "one"]


def test_pocket_tts_with_a_json_tokenizer_gives_the_references_audio(served, tmp_path):
    options = ["--voice", POCKET_TTS / "voice.wav", "--temperature=0", "--lm-name=pocket"]
    run("say", "Hello world, the quick brown fox.", "-o", tmp_path / "a.wav", *options, *served[0])
    expected = load_file(POCKET_TTS / "expected.safetensors")["output_pcm"]
    assert decibels(soundfile.read(tmp_path / "a.wav")[0], expected) > 50


def test_the_published_mimi_gives_the_transformers_librarys_codes_on_real_speech(tmp_path):
    from transformers import MimiModel

    speech = np.concatenate([sentence.audio() for sentence in spoken_sentences()[:3]])
    speech = speech[: len(speech) // 1920 * 1920]  # the two fill a partial frame differently
    assert len(speech) > 12 * 24_000, "past the window"
    spoken, encoded, decoded = (tmp_path / name for name in ("in.wav", "in.codes", "out.wav"))
    soundfile.write(spoken, speech, 24_000, "FLOAT")
    with serving(tmp_path / "log", "codec", "--model=kyutai/mimi", "--device=cpu") as logged:
        flags = ["--codec", logged(r"Serving codec on (\S+): ")]
        info = json.loads(run("info", "--json", *flags))["codec"]
        run("encode", spoken, "-o", encoded, "--codebooks=32", *flags)
        run("decode", encoded, "-o", decoded, *flags)
    assert not info["missing_kernels"]
    assert info["codec"]["weights_sha256"] == MOSHIS_MIMI
    codes, audio = load_file(encoded)["codes"].astype(np.int64), soundfile.read(decoded)[0]

    reference = MimiModel.from_pretrained("kyutai/mimi")
    with torch.no_grad(), mock.patch.object(torch, "cdist", wraps=torch.cdist) as searches:
        expected = reference.encode(torch.from_numpy(speech)[None, None]).audio_codes[0].T.numpy()
        expected_audio = reference.decode(torch.from_numpy(codes).T[None]).audio_values[0, 0]
    assert codes.shape == expected.shape
    assert np.mean(codes == expected) >= 0.995
    # Where two centroids are equally near, to float32's precision, the CPU decides between them.
    for frame in np.flatnonzero((codes != expected).any(axis=1)):
        codebook = np.argmax(codes[frame] != expected[frame])
        distances = torch.cdist(*searches.call_args_list[codebook].args)[0, frame]
        assert distances[codes[frame, codebook]] / distances.min() < 1 + 1e-5
    assert decibels(audio, expected_audio) > 60
    loudness = [np.std(clip.reshape(-1, 1920), axis=1) for clip in (audio, speech)]
    assert np.corrcoef(loudness)[0, 1] > 0.9
