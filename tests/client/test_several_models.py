"""Sessions and gateways that are given several models, and calls that use two of them."""

import contextlib
import json
import re
import subprocess
import urllib.request

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import forking
from antiphon import Busy, InvalidInput, Marker, Mismatch, Session, TurnEnd, Unavailable, Word
from antiphon_runtime.settings import DEMO_CLIP
from helpers import (
    ANTIPHON,
    FRAMES,
    GREEDY,
    HIBIKI,
    MOSHI,
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH,
    STT_PREFIX,
    STT_VAD,
    Feed,
    RawStream,
    Servers,
    antiphon,
    assert_matches_case,
    copy_model,
    expected_tokens,
    frames_of,
    serve,
    tokens_of,
)
from relay import Relay

DIGITS = frames_of(DEMO_CLIP)


@pytest.fixture
def several(running):
    """The services of the models given, as one list of addresses."""

    def join(*models):
        found = [running(model) for model in models]
        return Servers(",".join(s.codec for s in found), ",".join(s.lm for s in found), {}, {})

    return join


def heard_in(chunks):
    return [event for chunk in chunks for event in chunk.heard]


def test_each_call_goes_to_the_model_that_can_serve_it(several, running):
    session = several(STT_VAD, POCKET_TTS, MOSHI).session(**GREEDY, voice=POCKET_TTS / "voice.wav")
    with pytest.raises(InvalidInput, match=f"{MOSHI.name} takes no voice or prompt"):
        next(session.stream(SPEECH))
    for call in ("transcribe", "speak"):
        with pytest.raises(InvalidInput, match=r"takes no .*prompt"):
            prompted = session.with_options(voice=None, prompt="Be brief.")
            next(getattr(prompted, call)("Hello." if call == "speak" else SPEECH))
    assert_matches_case(session.with_options(voice=None).stream(SPEECH))
    assert list(session.transcribe(SPEECH)) == list(running(STT_VAD).session().transcribe(SPEECH))
    assert next(session.speak("Hello.")).text == "Hello."
    assert [lm.model for lm in session.models()] == ["stt-vad", "pocket-tts", MOSHI.name]
    assert session.info("pocket-tts").codec.latent_size
    described = json.loads(antiphon("info", "--json", *several(STT_VAD, MOSHI).flags).stdout)
    assert [lm["model"] for lm in described["lms"]] == ["stt-vad", MOSHI.name]


def test_a_name_or_a_persona_decides_where_several_could(several, running):
    session = several(MOSHI, HIBIKI, PERSONAPLEX, STT_VAD).session(**GREEDY)
    listed = r"moshi-pytorch-bf16 \(dialogue\), hibiki \(translation\), personaplex \(dialogue\)"
    with pytest.raises(InvalidInput, match=f"several models can answer audio: {listed}"):
        next(session.stream(SPEECH))
    assert_matches_case(session.stream(SPEECH, model=MOSHI.name.upper()))
    assert session.with_options(voice="NATF0").find_model("stream").model == "personaplex"
    assert not len(next(session.stream(SPEECH, model="stt-vad")).audio)
    for call in (session.stream(SPEECH, model="moshi"), session.speak("Hello.")):
        with pytest.raises(InvalidInput, match=rf"no model .*{listed}, stt-vad \(speech to text\)"):
            next(call)


def test_a_model_that_is_down_is_not_stood_in_for(servers, stt):
    with Relay(servers.lm) as dialogue:
        session = Session(servers.codec, f"{dialogue.address},{stt.lm}")
        assert len(next(session.stream(SPEECH)).audio)
        dialogue.refuses = True
        dialogue.cut()
        with pytest.raises(Unavailable, match=dialogue.address):
            next(session.stream(SPEECH))
        assert list(session.transcribe(SPEECH))


def fine_tuned(folder):
    tensors = load_file(copy_model(MOSHI, folder) / "model.safetensors")
    tensors["linears.3.weight"] = -tensors["linears.3.weight"]
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("parent", ["tuned", MOSHI.parent.name])
def test_checkpoints_in_folders_of_one_name_are_two_models(servers, tmp_path, parent):
    with serve(fine_tuned(tmp_path / parent / MOSHI.name), only=("lm",)) as other:
        session = Session(servers.codec, f"{servers.lm},{other.lm}", **GREEDY)
        first, second = (lm.model for lm in session.models())
        assert (second == f"tuned/{MOSHI.name}") == (parent == "tuned")
        for name in (None, MOSHI.name):
            with pytest.raises(InvalidInput, match=f"several models .* {first} .* {second} "):
                next(session.stream(SPEECH, model=name))
        calls = [session.stream(SPEECH, model=name) for name in (first, first, second)]
        starts = [next(call) for call in calls]  # so that the other replica has fewer streams
        for start, call in zip(starts[:2], calls, strict=False):
            assert_matches_case([start, *call])
        assert tokens_of([starts[2], *calls[2]]) != expected_tokens(MOSHI)


def test_a_call_resumes_on_the_same_weights_under_any_name_and_on_no_others(servers, tmp_path):
    renamed, tuned = copy_model(MOSHI, tmp_path / "renamed"), fine_tuned(tmp_path / MOSHI.name)
    for folder in (renamed, tuned):
        with (
            serve(folder, only=("lm",)) as other,
            Relay(servers.lm) as own,
            Relay(other.lm) as spare,
        ):
            spare.refuses = True
            lm = f"{own.address},{spare.address}"
            call = Session(servers.codec, lm, resume_timeout=1, **GREEDY).stream(
                feed := Feed(FRAMES[0])
            )
            first = next(call)
            own.refuses, spare.refuses = True, False
            own.cut()
            feed.put(*FRAMES[1:])
            feed.end()
            with (
                pytest.raises(Unavailable, match="another model")
                if folder is tuned
                else contextlib.nullcontext()
            ):
                assert_matches_case([first, *call])


@pytest.mark.parametrize("speaker", [MOSHI, HIBIKI])
@pytest.mark.parametrize("stt", [STT_VAD, STT_PREFIX])
def test_both_models_hear_one_encoding(several, running, speaker, stt):
    lms = several(speaker, stt).lm
    session, pieces = Session(running(speaker).codec, lms, **GREEDY), [SPEECH, Marker(1)]
    call = session.stream(pieces, transcribe=True)
    chunks = [next(call)]
    assert running(speaker).taken_slots() == [1, 1, 1]
    chunks += call
    expected = list(running(stt).session().transcribe(pieces))
    assert heard_in(chunks)[: len(expected) - 2] == expected[:-2]
    assert Marker(1) in heard_in(chunks)
    if speaker == MOSHI:
        assert heard_in(chunks) == expected
    if (speaker, stt) == (MOSHI, STT_VAD):
        assert_matches_case(chunks[: len(FRAMES)])


def test_a_call_gets_all_its_slots_or_none(servers, stt):
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(RawStream(stt, "Generate").configure())
        with pytest.raises(Busy):
            next(Session(servers.codec, f"{servers.lm},{stt.lm}").stream(SPEECH, transcribe=True))
        servers.wait_until_empty()


def test_what_cannot_be_transcribed_beside_a_call(several, servers):
    for models, error, phrase in [
        ([MOSHI], InvalidInput, "not a speech-to-text model"),
        ([STT_VAD], InvalidInput, "does not speak"),
        ([MOSHI, "demo-stt"], Mismatch, "codec does not match"),
    ]:
        with pytest.raises(error, match=phrase):
            next(several(*models).session().stream(SPEECH, transcribe=True))
    with pytest.raises(InvalidInput, match="no caller"):
        servers.session().stream(None, transcribe=True)


@pytest.mark.parametrize("victim", ["demo", "demo-stt"])
def test_killing_either_lm_loses_no_word_and_repeats_no_injection(several, running, victim):
    def converse(lm, kill=bool):
        session = Session(running("demo").codec, lm, seed=1)
        call, chunks = session.stream(feed := Feed(), transcribe=True), []
        injection = call.inject("seven two")
        for index, frame in enumerate([*np.zeros((30, 1920)), *DIGITS]):
            if index == (12 if victim == "demo" else 50):
                kill()
            feed.put(frame)
            chunks.append(next(call))
        assert injection.state == "spoken"
        return "".join(chunk.text for chunk in chunks), heard_in(chunks)

    said, heard = converse(several("demo", "demo-stt").lm)
    assert said.split()[:2] == ["seven", "two"]
    assert [e.text for e in heard if isinstance(e, Word)] == ["three", "one", "four", "one", "five"]
    other = running("demo-stt" if victim == "demo" else "demo")
    with serve(victim, only=("lm",)) as doomed, Relay(running(victim).lm) as spare:

        def kill():
            spare.refuses = False
            doomed.processes["lm"].kill()

        spare.refuses = True
        assert converse(f"{doomed.lm},{spare.address},{other.lm}", kill) == (said, heard)


def test_one_command_serves_several_models_behind_one_gateway():
    models = [f"--model={model}" for model in ("demo", "demo-stt", POCKET_TTS)]
    ports = [f"--{name}-port=0" for name in ("codec", "lm", "web")]
    command = [*ANTIPHON, "serve", *models, *ports, "--web", "--slots=2", "--log-level=error"]
    with forking.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready, opening = (
                line
                for _, line in zip(
                    "ab", filter(re.compile("Ready|Open").match, process.stdout), strict=False
                )
            )
            _, _, codecs, _, lms = ready.split()
            assert (codecs.count(","), lms.count(",")) == (1, 2), "the demos share a codec"
            session = Session(codecs, lms)
            assert [lm.model for lm in session.models()] == ["demo", "demo-stt", "pocket-tts"]
            assert session.info().codec.encode_slots.total >= 4
            upload = urllib.request.urlopen(
                f"{opening.split()[1]}/api/asr-streaming", DEMO_CLIP.read_bytes()
            )
            assert json.load(upload)[0]["text"] == "three"
            assert (
                urllib.request.urlopen(f"{opening.split()[1]}/tts", b"text=Hello.").read(4)
                == b"RIFF"
            )
        finally:
            process.terminate()


def test_a_session_runs_several_models_itself():
    with Session(model=["demo", "demo-stt"]) as session:
        heard = heard_in(session.stream(DEMO_CLIP, transcribe=True))
    assert [type(event) for event in heard] == [Word] * 5 + [TurnEnd]
