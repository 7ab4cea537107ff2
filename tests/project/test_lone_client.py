"""The client's own wheel, where nothing is installed but what it declares."""

import json

import numpy as np
import pytest

from helpers import EXPECTED, GREEDY, MOSHI, PERSONAPLEX, POCKET_TTS, ROOT, SPEECH, SPEECH_FILE
from installing import SparseEnvironment, brought_by, install, project_in

CLIENT, EVERYTHING = project_in(ROOT / "client"), project_in(ROOT)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    environment = SparseEnvironment(folder / "venv", CLIENT["dependencies"])
    install(ROOT / "client", environment.site, folder)
    return environment


def printed_json(environment, program):
    result = environment.run("-c", f"import json, numpy, antiphon\n{program}")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_it_declares_the_versions_that_the_whole_project_does():
    extras = [entry for extra in CLIENT["optional-dependencies"].values() for entry in extra]
    declared = {*EVERYTHING["dependencies"], *EVERYTHING["optional-dependencies"]["tracing"]}
    assert {*CLIENT["dependencies"], *extras} <= declared
    for field in ("dynamic", "requires-python", "license"):
        assert CLIENT[field] == EVERYTHING[field]


def test_it_is_at_most_15_packages_and_torch_is_not_one():
    packages = [CLIENT["name"], *brought_by(CLIENT["dependencies"])]
    assert len(packages) <= 15
    assert "torch" not in packages


def test_it_holds_the_whole_package_and_every_module_imports(alone):
    def files(folder):
        found = (folder / "antiphon").rglob("*.*")
        return sorted(file.relative_to(folder) for file in found if file.suffix != ".pyc")

    assert files(alone.site) == files(ROOT / "client")
    assert [path.name for path in alone.site.glob("antiphon*/licenses/*")] == ["LICENSE"]
    program = """
import importlib.util, pkgutil
for module in pkgutil.walk_packages(antiphon.__path__, "antiphon."):
    importlib.import_module(module.name)
print(json.dumps([bool(importlib.util.find_spec(name)) for name in ("torch", "antiphon_cli")]))
"""
    assert printed_json(alone, program) == [[False, False]]


def test_it_calls_a_server_with_a_file_an_array_and_mu_law(alone, servers, tmp_path):
    np.save(array := tmp_path / "speech.npy", SPEECH)
    line = bytes(range(256)) * 25  # 0.8 s
    program = f"""
session = antiphon.Session({servers.codec!r}, {servers.lm!r}, **{GREEDY})
for call in (
    session.stream({str(SPEECH_FILE)!r}),
    session.stream(numpy.load({str(array)!r})),
    session.stream({line!r}, 8000, encoding="mulaw"),
):
    print(json.dumps([chunk.codes.tolist() for chunk in call]))
"""
    from_file, from_array, from_line = printed_json(alone, program)
    assert from_file == from_array == EXPECTED["output_codes"].tolist()
    chunks = servers.session(**GREEDY).stream(line, 8000, encoding="mulaw")
    assert from_line == [chunk.codes.tolist() for chunk in chunks]
    assert len(from_line) == 10


def test_it_clones_a_voice_and_speaks_in_it(alone, tts, tmp_path):
    program = f"""
addresses, saved = ({tts.codec!r}, {tts.lm!r}), {str(tmp_path / "me.voice")!r}
antiphon.Session(*addresses, voice={str(POCKET_TTS / "voice.wav")!r}).save_voice(saved)
chunks = antiphon.Session(*addresses, voice=saved).speak("Hello there.")
print(json.dumps("".join(chunk.text for chunk in chunks)))
"""
    assert printed_json(alone, program) == ["Hello there."]


def test_each_feature_that_needs_more_says_what_to_install(alone, personaplex):
    program = f"""
from antiphon.audio.devices import Microphone, Speaker
addresses, voice = ({personaplex.codec!r}, {personaplex.lm!r}), {str(PERSONAPLEX / "voice.wav")!r}
for feature in (
    Microphone,
    Speaker,
    lambda: next(antiphon.Session(*addresses, voice=voice).stream(bytes(3840))),
    antiphon.Session(model={str(MOSHI)!r}).start,
):
    try:
        feature()
    except antiphon.Error as error:
        print(json.dumps(str(error)))
"""
    advice = [message.partition("pip install ")[2] for message in printed_json(alone, program)]
    assert advice == ["sounddevice", "sounddevice", "pyloudnorm", ". in its repository"]
