"""The web page in a browser, before real servers."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from playwright.sync_api import expect

from antiphon_runtime.settings import DEMO_CLIP
from browsing import TEXT_FILE
from helpers import (
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH_FILE,
    RawStream,
    free_port,
    gateway,
    needs,
    wait_until,
)
from kyutai_cases import FIRST, KYUTAI_TTS, SUFFIX
from recordings import encode, spoken
from wire import SAID, joined

pytestmark = needs("chromium")


def clip_as(path):
    soundfile.write(path, *soundfile.read(DEMO_CLIP))
    return path


def test_a_conversation_has_both_sides_and_outlives_its_server(visit, running):
    with gateway(joined(running("demo"), running("demo-stt"))) as (url, process):
        tab = visit(url)
        tab.start("Talk")
        expect(tab.log.locator("p")).to_have_text([SAID, SAID])
        tab.until("document.getElementById('model-level').value > 0.4")
        tab.photograph("talking")

        tab.button("Mute the model").click()
        tab.field("Have the model say").fill("nine two")
        tab.field("Have the model say").press("Enter")
        expect(tab.page.get_by_text("Texts still to say: 1")).to_be_visible()
        tab.button("Unmute the model").click()
        expect(tab.log).to_contain_text("nine two")
        tab.button("Stop").click()
        expect(tab.status).to_have_text("Done")
        assert (np.abs(tab.saved_audio()).max(axis=0) > 0.1).tolist() == [True, True]
        assert tab.saved_text().startswith(f"You: {SAID}\nModel: {SAID}\nTyped: nine two\n")

        tab.page.get_by_role("radio", name="demo-stt").check()
        tab.start("Dictate")
        expect(tab.log).to_contain_text("three")
        process.kill()
        expect(tab.status).to_have_text("Failed")
        expect(tab.alert).to_contain_text("connection to the server was lost")
        assert re.fullmatch(r"three.*\n\[Cut short at 0:0\d\]\n", tab.saved_text())
        tab.expect_microphone_released()
        tab.photograph("lost")


def test_the_gateways_agent_is_offered_first_and_answers(visit, assistant):
    tab = visit(assistant)
    expect(tab.page.get_by_role("radio", name="tiny")).to_be_checked()
    tab.start("Talk")
    expect(tab.log).to_contain_text(SAID)
    tab.button("Stop").click()  # before the answer
    expect(tab.status).to_have_text("Done")
    expect(tab.log.locator("p")).to_have_text([SAID, "five one four one three"])


def test_a_blocked_microphone_a_bad_file_and_a_full_server_are_explained(visit, web, running):
    tab = visit(web("demo-stt"), may_record=False, width=360)
    tab.button("Dictate").click()
    expect(tab.alert).to_contain_text("The microphone is blocked")
    tab.choose_file(DEMO_CLIP)
    expect(tab.status).to_have_text("Done")
    tab.choose_file(TEXT_FILE)
    expect(tab.alert).to_have_text(re.compile("^<b>a.wav is not audio[^-]*$"))
    tab.photograph("bad-file")
    running("demo-stt").wait_until_empty()
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(RawStream(running("demo-stt"), "Generate").configure())
        tab.choose_file(DEMO_CLIP)
        expect(tab.alert).to_contain_text("The server is full")
    expect(tab.results).to_have_count(1)
    assert tab.saved_text() == f"{SAID}\n"


def test_a_file_is_played_to_a_model_that_speaks(visit, web, tmp_path):
    tab = visit(web(PERSONAPLEX))
    tab.choose_file(clip_as(tmp_path / "digits.au"))
    expect(tab.log).not_to_be_empty()
    expect(tab.button("Stop")).to_be_focused()
    tab.page.keyboard.press("Enter")
    assert tab.save("audio")[0] == "digits-reply-cut.wav"


def test_a_recording_keeps_its_clock_and_has_the_warnings_and_limits_of_an_upload(
    visit, running, tmp_path
):
    def choose(name, *tracks):
        (tmp_path / name).write_bytes(encode("mkv", *tracks))
        tab.choose_file(tmp_path / name)

    with gateway(running("demo-stt"), max_upload=0.3, max_duration=20) as (url, _):
        tab = visit(url)
        choose("gap.mkv", {0: spoken([1]), 12: spoken([2])}, spoken([9]))
        expect(tab.status).to_have_text("Done")
        assert re.search(r"\n00:00:12,.*\ntwo\n", tab.saved_text("SRT"))
        expect(tab.results).to_contain_text(re.compile("gap.mkv has 2 audio tracks"))
        choose("long.mkv", spoken([1], tail=25))
        expect(tab.alert).to_contain_text("it may last 20 s")
        tab.choose_file(TEXT_FILE | {"buffer": bytes(300_001)})
        expect(tab.alert).to_contain_text("too large for the server, which takes 0.3 MB")


def test_a_model_that_hangs_stays_chosen_and_a_full_listener_is_explained(visit, running):
    stt = running("demo-stt")
    with gateway(joined(running("demo"), stt)) as (url, _), contextlib.ExitStack() as stack:
        tab = visit(url)
        for _ in range(8):
            stack.enter_context(RawStream(stt, "Generate").configure())
        tab.button("Talk").click()
        expect(tab.alert).to_contain_text('without "Show my words too"')

        (choice := tab.page.get_by_role("radio", name="demo-stt")).check()
        (lm := psutil.Process(stt.processes["lm"].pid)).suspend()
        try:
            tab.wait(5)
            expect(tab.alert).to_contain_text("demo-stt is not answering")
        finally:
            lm.resume()
        wait_until(lambda: tab.wait(5) or not tab.alert.count())
        expect(choice).to_be_checked()


def test_a_long_persona_gets_its_limit_beside_the_field(visit, web, running):
    tab = visit(web(PERSONAPLEX), width=360, real_time=True)
    limit = running(PERSONAPLEX).session().info().lm.personas.max_length
    expect(tab.field("Voice")).to_have_value("NATF0")
    for words, phrase in {400: limit, 9000: "40,000 bytes", 20_000: limit}.items():
        tab.field("Persona").fill("word " * words)
        tab.choose_file(SPEECH_FILE)
        expect(tab.page.locator("#prompt-problem")).to_contain_text(str(phrase))
        expect(tab.field("Persona")).to_be_focused()
        expect(tab.alert).not_to_contain_text("127.0.0.1")
    tab.photograph("persona")
    tab.field("Persona").fill("Be kind.")
    tab.choose_file(PERSONAPLEX / "voice.wav", "Use a recording")
    tab.choose_file(SPEECH_FILE)
    expect(tab.log).not_to_be_empty()
    tab.button("Stop").click()
    assert tab.saved_audio().any(axis=0).tolist() == [True, True]


def test_speech_takes_a_recording_as_its_voice(visit, web, tmp_path):
    tab = visit(web(POCKET_TTS))
    tab.field("Text").fill("Hello <i>world.")
    tab.choose_file(TEXT_FILE, "Use a recording")
    tab.button("Speak").click()
    expect(tab.page.locator("#voice-problem")).to_contain_text("voice file is not audio")
    tab.choose_file(voice := shutil.copy(POCKET_TTS / "voice.wav", tmp_path), "Use a recording")
    Path(voice).unlink()
    tab.button("Speak").click()
    expect(tab.page.locator("#voice-problem")).to_contain_text("has changed")
    tab.choose_file(POCKET_TTS / "voice.wav", "Use a recording")
    tab.button("Speak").click()
    expect(tab.status).to_have_text("Done")
    expect(tab.log).to_contain_text("Hello <i>world.")
    audio = tab.saved_audio()
    assert audio.shape[1] == 1 and len(audio) >= 1920 and audio.any()
    played = "player => player.play().then(() => player.duration)"
    assert tab.field("Play it again").evaluate(played) == pytest.approx(
        len(audio) / 24_000, abs=0.01
    )
    tab.photograph("speech")


def test_speech_with_timed_words_has_subtitles(visit, web):
    tab = visit(web(KYUTAI_TTS))
    expect(tab.field("Voice")).to_have_value(FIRST)
    tab.choose_file(KYUTAI_TTS / "voices" / (FIRST + SUFFIX), "Use a voice file")
    tab.field("Text").fill("Hi you")
    tab.button("Speak").click()
    expect(tab.status).to_have_text("Done")
    assert re.findall("[A-Za-z]+", tab.saved_text("SRT")) == ["Hi", "you"]


def test_the_page_follows_a_server_that_dies_and_changes_its_token_and_model(visit, running):
    def sign_in(token):
        expect(tab.field("Token")).to_be_focused()
        tab.field("Token").fill(token)
        tab.page.keyboard.press("Enter")

    port = free_port()
    with gateway(running("demo-stt"), port=port, token="first") as (url, _):
        tab = visit(url)
        for token, problem in {
            "": "Enter the token",
            "wrong": "is wrong",
            "“first”": "curly quotes",
        }.items():
            sign_in(token)
            expect(tab.alert).to_contain_text(problem)
        tab.photograph("token")
        sign_in(" first ")
        expect(tab.button("Dictate")).to_be_focused()
    tab.button("Dictate").click()
    expect(tab.alert).to_contain_text("The server cannot be reached")
    expect(tab.status).to_have_text("Failed")
    assert tab.page.evaluate("microphones.every(one => one.readyState === 'ended')")

    with gateway(running("demo-stt"), port=port, token="second"):
        tab.button("Dictate").click()
        expect(tab.alert).to_contain_text("no longer takes that token")
        tab.expect_microphone_released()
        sign_in("second")
        expect(tab.button("Dictate")).to_be_focused()
    with gateway(running(POCKET_TTS), port=port):
        tab.button("Dictate").click()
        expect(tab.alert).to_contain_text("no longer has demo-stt")
        expect(tab.button("Speak")).to_be_visible()
    with gateway(running("demo-stt"), port=port):
        tab.wait(5)  # with nothing pressed
        expect(tab.button("Dictate")).to_be_visible()
