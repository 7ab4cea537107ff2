"""No run destroys a file: the old one stays until the new one is whole, and keeps its mode."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import soundfile

import forking
from antiphon_cli.batch.index import INDEX_NAME, FolderIndex
from antiphon_runtime.settings import DEMO_CLIP
from helpers import ANTIPHON, CASES, MOSHI, STT_VAD, antiphon, assert_fails, wait_until

OLD = b"what was there before"
SAID = "three one four one five"
PCM = soundfile.read(DEMO_CLIP, dtype="int16")[0].tobytes()
# Each command that writes a file: its model, its arguments, and the file.
WRITERS = {
    "talk": ("demo", ["talk", DEMO_CLIP, "-o"], "out.wav"),
    "say": ("demo-tts", ["say", "3 1 4", "-o"], "out.mp3"),
    "say to flac": ("demo-tts", ["say", "3", "-o"], "out.flac"),
    "say to opus": ("demo-tts", ["say", "3", "-o"], "out.opus"),
    "subtitles": ("demo-tts", ["say", "3 1 4", "--subtitles"], "out.srt"),
    "transcribe": ("demo-stt", ["transcribe", DEMO_CLIP, "-o"], "out.txt"),
    "encode": (MOSHI, ["encode", DEMO_CLIP, "-o"], "out.codes"),
    "decode": (MOSHI, ["decode", CASES / "version-1.codes", "-o"], "out.wav"),
}


def command_for(running, name):
    model, arguments, file = WRITERS[name]
    flags = running(model).flags[: 2 if name.endswith("code") else 4]
    return [*arguments, file, *flags], file


def visible_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != INDEX_NAME}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_old_file_and_gives_one_error(running, tmp_path, name):
    arguments, file = command_for(running, name)
    (tmp_path / file).write_bytes(OLD)
    limited = ["-c", "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8))\n"]
    limited[1] += "sys.dont_write_bytecode = True\n"
    limited[1] += "from antiphon_cli.main import main; main()"
    result = forking.run([ANTIPHON[0], *limited, *map(str, arguments)], cwd=tmp_path, text=True)
    assert_fails(result, f"cannot write {file}")
    assert visible_files(tmp_path) == {file: OLD}


@pytest.mark.parametrize("name", ["talk", "subtitles", "transcribe", "encode"])
def test_a_file_keeps_its_mode_and_a_link_stays_a_link(running, tmp_path, name):
    arguments, file = command_for(running, name)
    (real := tmp_path / f"real-{file}").write_bytes(OLD)
    real.chmod(0o600)
    (tmp_path / file).symlink_to(real)
    assert antiphon(*arguments, cwd=tmp_path).returncode == 0
    assert (tmp_path / file).is_symlink() and real.read_bytes() != OLD
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "command",
    [
        "talk a.wav -o a.wav",
        "talk a.wav -o link.wav",
        "talk - -o a.wav",
        "talk b.wav --voice a.wav -o ./a.wav",
        "encode a.wav -o hard.codes",
        "decode a.wav -o a.wav",
        "transcribe a.wav -o hard.codes",
        "say Hi --voice a.wav -o a.wav",
        "say --file a.wav -o a.wav",
        "clone a.wav -o a.wav",
    ],
)
def test_no_command_overwrites_its_input(tmp_path, command):
    shutil.copy(DEMO_CLIP, audio := tmp_path / "a.wav")
    (tmp_path / "link.wav").symlink_to(audio)
    os.link(audio, tmp_path / "hard.codes")
    with audio.open("rb") as stdin:
        assert_fails(antiphon(*command.split(), cwd=tmp_path, stdin=stdin), "would overwrite")
    assert audio.read_bytes() == DEMO_CLIP.read_bytes()


def start_live(servers, lm, command, file, folder):
    """A command that has been piped the demo's clip, and waits for more."""
    (folder / file).write_bytes(OLD)
    arguments = [command, "-", "--raw=pcm16", "-o", file, "--codec", servers.codec, "--lm", lm]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = forking.Popen([*ANTIPHON, *arguments], cwd=folder, **pipes)
    process.stdin.write(PCM)
    process.stdin.flush()
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_a_live_call_saves_what_was_said(running, tmp_path, stop):
    with start_live(demo := running("demo"), demo.lm, "talk", "out.wav", tmp_path) as process:
        process.stdout.read(len(" three"))
        assert (tmp_path / "out.wav").read_bytes() == OLD
        process.send_signal(stop)
        process.wait()
    assert soundfile.info(tmp_path / "out.wav").duration > 2
    with start_live(
        stt := running("demo-stt"), stt.lm, "transcribe", "out.txt", tmp_path
    ) as process:
        wait_until(lambda: any("five" in p.read_text() for p in tmp_path.glob("*.partial*")))
        process.send_signal(stop)
        process.wait()
    assert (tmp_path / "out.txt").read_text().strip() == SAID
    assert visible_files(tmp_path).keys() == {"out.wav", "out.txt"}


def test_a_call_that_fails_leaves_the_old_file_and_keeps_dictated_words(running, tmp_path):
    for model, command, file in [("demo", "talk", "a.wav"), ("demo-stt", "transcribe", "a.txt")]:
        with start_live(running(model), running(model).lm, command, file, tmp_path) as process:
            wait_until(lambda: any(path.stat().st_size > 20 for path in tmp_path.glob("*.part*")))
            errors = process.communicate(b"1")[1].decode()  # half a sample, which is an error
        assert process.returncode == 1 and (tmp_path / file).read_bytes() == OLD
    (partial,) = tmp_path.glob("*.part*")
    assert partial.read_text().strip() == SAID and partial.name in errors


@pytest.mark.parametrize("output", ["out/", "one.txt"])
def test_only_the_same_models_transcript_of_the_same_recording_is_finished(
    running, tmp_path, output
):
    def is_skipped(audio, model, *flags):
        arguments = [audio, "-o", output, "--skip-finished", *flags, *running(model).flags]
        result = antiphon("transcribe", *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return "Skipping" in result.stderr

    for name in ("a.flac", "b.flac"):
        shutil.copy(DEMO_CLIP, tmp_path / name)
    runs = [
        ("a.flac", STT_VAD),
        *[("a.flac", "demo-stt")] * 2,
        ("a.flac", "demo-stt", "--no-turns"),
    ]
    runs += [("b.flac", "demo-stt", "--no-turns")]
    assert [is_skipped(*run) for run in runs] == [False, False, True, False, False]


def test_an_index_of_version_1_opens_and_its_empty_transcript_is_not_finished(running, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name, text in [("a", "corrected"), ("b", "")]:
        status = shutil.copy(DEMO_CLIP, tmp_path / f"{name}.flac").stat()
        stamp = f'{status.st_size} {status.st_mtime_ns} {{"split": false}}'
        entry = {"transcript": f"{name}.txt", "recording": f"../{name}.flac", "stamp": stamp}
        with (out / INDEX_NAME).open("a") as index:
            print(json.dumps({"version": 1} | entry), file=index)
        (out / f"{name}.txt").write_text(text)
    flags = ["-o", out, "--skip-finished", *running("demo-stt").flags]
    assert antiphon("transcribe", "a.flac", "b.flac", *flags, cwd=tmp_path).returncode == 0
    assert visible_files(out) == {"a.txt": b"corrected", "b.txt": f"{SAID}\n".encode()}


def test_a_folder_of_codes_stores_no_option_that_was_not_given(servers, tmp_path):
    """Or what an earlier version encoded would not count as finished."""
    result = antiphon("encode", DEMO_CLIP, "-o", f"{tmp_path}/", "--codec", servers.codec)
    assert result.returncode == 0, result.stderr
    (name,) = visible_files(tmp_path)
    assert FolderIndex(tmp_path).entry(Path(name)).stamp.endswith(" {}")
