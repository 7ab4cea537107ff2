"""The web page in a browser: first before real servers, then before a scripted socket."""

import contextlib
import io
import random
import re
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from antiphon import TurnEnd, Word
from antiphon.transcription.formats import FORMATS
from antiphon_runtime.settings import DEMO_CLIP
from browsing import Tab, chromium
from helpers import (
    PERSONAPLEX,
    POCKET_TTS,
    SPEECH_FILE,
    RawStream,
    free_port,
    gateway,
    needs,
)
from kyutai_cases import FIRST, KYUTAI_TTS, SUFFIX
from wire import SAID, joined

pytestmark = needs("chromium")
READY, DONE = {"type": "ready"}, {"type": "done"}
TEXT_FILE = {"name": "<b>a.wav", "mimeType": "audio/wav", "buffer": b"text"}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    tabs = []
    yield lambda url, **options: tabs.append(Tab(browser, url, **options)) or tabs[-1]
    for tab in tabs:
        tab.context.close()
        assert not tab.problems


@pytest.fixture
def dictation(visit, web):
    return visit(web("demo-stt"), scripted=True)


def heard(text, start):
    """A frame that brings a word of the caller's, and the end of a turn."""
    word = {"text": text, "start": start, "end": start + 0.5}
    return {"type": "frame", "index": 0, "text": "", "seconds": start + 1, "heard": [word, None]}


def dictate(tab, text):
    tab.start()
    tab.emit(READY, heard(text, 0))


def stop(tab):
    tab.button("Stop").click()
    tab.until("socket.texts.includes('end')")
    tab.emit(DONE)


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
        tab.button("Mute the model").click()
        expect(tab.log).to_contain_text("nine two")
        tab.button("Stop").click()
        expect(tab.status).to_have_text("Done")
        assert (np.abs(tab.saved_audio()).max(axis=0) > 0.1).tolist() == [True, True]
        assert tab.saved_text().startswith(f"You: {SAID}\nModel: {SAID}")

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
    expect(tab.log.locator("p")).to_have_text([SAID, "five one four one three"])
    tab.button("Stop").click()
    expect(tab.status).to_have_text("Done")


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


def test_a_file_that_the_browser_cannot_decode_goes_to_the_server(visit, web, tmp_path):
    tab = visit(web(PERSONAPLEX))
    tab.choose_file(clip_as(tmp_path / "digits.au"))
    expect(tab.log).not_to_be_empty()
    expect(tab.button("Stop")).to_be_focused()
    tab.page.keyboard.press("Enter")
    assert tab.save("audio")[0] == "digits-reply-cut.wav"


def test_a_file_too_large_to_upload_is_decoded_in_the_browser(visit, running, tmp_path):
    with gateway(running("demo-stt"), max_upload=0.01) as (url, _):
        tab = visit(url, real_time=True)
        tab.choose_file(clip_as(tmp_path / "digits.wav"))
        expect(tab.status).to_have_text("Done")
        assert tab.saved_text() == f"{SAID}\n"
        tab.choose_file(clip_as(tmp_path / "digits.au"))
        expect(tab.alert).to_contain_text("too large for the server, which takes 0.01 MB")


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
    assert tab.saved_audio().shape[1] == 2


def test_speech_takes_a_recording_as_its_voice(visit, web):
    tab = visit(web(POCKET_TTS))
    tab.field("Text").fill("Hello <i>world.")
    tab.choose_file(TEXT_FILE, "Use a recording")
    tab.button("Speak").click()
    expect(tab.page.locator("#voice-problem")).to_contain_text("voice file is not audio")
    tab.choose_file(POCKET_TTS / "voice.wav", "Use a recording")
    tab.button("Speak").click()
    expect(tab.status).to_have_text("Done")
    expect(tab.log).to_contain_text("Hello <i>world.")
    audio = tab.saved_audio()
    assert audio.shape[1] == 1 and len(audio) >= 1920 and audio.any()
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
        for token, problem in {"wrong": "is wrong", "“first”": "curly quotes"}.items():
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


def test_capture_code_that_cannot_be_fetched_leaves_the_microphone_off(visit, web):
    tab = visit(web("demo-stt"), scripted=True)
    tab.page.add_init_script(
        "const { addModule } = Worklet.prototype;"
        "Worklet.prototype.addModule = function (url) {"
        "  return addModule.call(this, window.isBack ? url : 'static/absent.js') }"
    )
    tab.page.reload()
    tab.button("Dictate").click()
    expect(tab.alert).to_contain_text("The server cannot be reached")
    assert tab.page.evaluate("window.isBack = true; microphones.length") == 0
    dictate(tab, "back")
    expect(tab.status).to_have_text("Listening")


def test_a_long_transcript_can_be_followed_read_and_taken_away(dictation):
    tab, scrolled = dictation, "box => box.scrollHeight - box.clientHeight - box.scrollTop"
    tab.choose_file(TEXT_FILE | {"name": "meeting.mp3"})
    tab.emit(READY | {"seconds": 600}, *(heard(f"word{n}", n) for n in range(150)))
    tab.wait(0.1)
    expect(tab.results).to_contain_text(re.compile("meeting.mp3.*2:30 of 10:00", re.S))
    assert tab.page.get_by_role("progressbar").evaluate("bar => bar.position") == 0.25
    expect(tab.page.get_by_text("Latency")).to_be_hidden()
    assert tab.log.evaluate(scrolled) < 2
    tab.photograph("file")
    tab.log.evaluate("box => box.scrollTop = 100")
    tab.emit(heard("more", 150))
    tab.wait(0.1)
    assert tab.log.evaluate("box => box.scrollTop") == 100
    tab.log.evaluate("box => box.scrollTop = box.scrollHeight")
    tab.emit(heard("last", 151))
    tab.wait(0.1)
    assert tab.log.evaluate(scrolled) < 2

    tab.button("Stop").click()
    mark = "Cut short at 2:32 of 10:00"
    expect(tab.page.get_by_text(mark)).to_be_visible()
    name, path = tab.save("text")
    assert name == "meeting-cut.txt"
    assert path.read_text().endswith(f"word149\nmore\nlast\n[{mark}]\n")
    tab.button("Copy").click()
    expect(tab.button("Copied")).to_be_visible()
    assert tab.page.evaluate("navigator.clipboard.readText()") == path.read_text()
    assert tab.saved_text("SRT").endswith(f"153\n00:02:32,000 --> 00:02:33,000\n[{mark}]\n\n")
    assert tab.saved_text("VTT").startswith("WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\nword0\n")


def test_subtitles_are_those_of_the_command(dictation):
    rng, events, time = random.Random(0), [], 3500.0
    for _ in range(3000):
        text = rng.choice(["a", "so,", "end.", "why?", "<b>&", "{\\an8}", "\x1b😀", "x" * 45])
        time += rng.choice([0, 0, 0, 0.08, 0.08, 0.4, 1.2])
        events.append(Word(text, time, time := time + rng.choice([0, 0.16, 0.32, 0.8])))
        events += [TurnEnd(time)] * (rng.random() < 0.03)
    words = [asdict(event) if isinstance(event, Word) else None for event in events]
    dictation.choose_file(TEXT_FILE)
    dictation.emit(READY, heard("", 0) | {"heard": words}, DONE)
    for name in ("srt", "vtt"):
        assert dictation.saved_text(name.upper()) == FORMATS[name].render(events)


def test_each_result_keeps_its_own_words_and_audio_until_it_is_cleared(dictation):
    tab = dictation
    dictate(tab, "first")
    tab.button("Stop").dblclick()
    tab.page.keyboard.press("Enter")
    expect(tab.status).to_have_text("Finishing")
    tab.emit(heard("tail", 1), DONE)
    first = tab.page.get_by_role("article", name="Dictation 1")
    audio = tab.saved_audio(first)

    dictate(tab, "second")
    expect(tab.results.first.get_by_text("Save audio")).to_be_hidden()
    assert np.array_equal(tab.saved_audio(first), audio)
    sent = tab.page.evaluate("socket.drop(), socket.samples / capture.context.sampleRate")
    tab.choose_file(TEXT_FILE)
    tab.emit({"type": "error", "kind": "Busy"})
    expect(tab.results).to_have_count(2)
    name, path = tab.save("audio")
    assert name == "dictation-2-cut.wav"
    assert soundfile.info(path).duration == pytest.approx(sent)
    assert tab.save("audio", first)[0] == "dictation-1.wav"
    assert tab.saved_text(result=first) == "first\ntail\n"

    tab.results.first.get_by_text("Clear").press("Enter")
    expect(first).to_be_focused()
    tab.button("Clear").press("Enter")
    expect(tab.results).to_have_count(0)
    expect(tab.button("Dictate")).to_be_focused()


def test_a_long_call_is_written_as_it_goes_and_an_hour_can_be_saved(dictation):
    tab = dictation
    dictate(tab, "long")
    tab.page.evaluate("""() => {
      const frame = new Float32Array(0.08 * capture.context.sampleRate).fill(0.5);
      for (let i = 0; i < 2500; i++) capture.port.onmessage({ data: frame });
      window.lateBytes = 0;
      window.Blob = class extends Blob {
        constructor(parts, options) {
          super(parts, options);
          for (const part of parts) lateBytes += part.byteLength ?? 0;
        }
      };
    }""")
    stop(tab)
    audio = tab.saved_audio()
    assert np.sum(np.abs(audio - 0.5) < 1e-3) >= 200 * 24_000
    assert tab.page.evaluate("lateBytes") < audio.size, "most was written before Stop"

    header, size, ending = tab.page.evaluate("""async () => {
      const { Recording } = await import("./static/recording.js");
      const recording = new Recording(["you", "model"]);
      const [you, model] = [1, -2].map((value) => new Int16Array(1920).fill(value));
      for (let i = 0; i < 45000; i++) recording.add("you", you), recording.add("model", model);
      recording.add("you", you.subarray(0, 1919));
      const wav = recording.finish();
      const read = async (...range) => [...new Uint8Array(await wav.slice(...range).arrayBuffer())];
      return [await read(0, 48), wav.size, await read(-8)];
    }""")
    assert size == 44 + 45_001 * 1920 * 4 == 44 + int.from_bytes(header[40:44], "little")
    assert soundfile.read(io.BytesIO(bytes(header)), dtype="int16")[0].tolist() == [[1, -2]]
    assert np.frombuffer(bytes(ending), "<i2").tolist() == [1, 0, 0, 0]


def test_a_hung_server_is_reported_and_stop_always_works(dictation):
    tab = dictation
    dictate(tab, "kept")
    tab.wait(7)
    expect(tab.alert).to_contain_text("not answering")
    tab.emit(heard("back", 7))
    expect(tab.status).to_have_text("Listening")
    expect(tab.alert).to_have_count(0)
    tab.wait(7)
    tab.button("Stop").click()
    expect(tab.results).to_contain_text("Cut short at 0:08")

    for is_stopped, seconds in {True: 7, False: 31}.items():
        dictate(tab, "kept")
        if is_stopped:  # before the hang has shown
            tab.button("Stop").click()
            tab.expect_microphone_released()
        tab.wait(seconds)
        expect(tab.alert).to_have_text("The server stopped answering.")
        expect(tab.log).to_contain_text("kept")
        tab.expect_microphone_released()


@pytest.mark.parametrize("unplug", ["dispatchEvent(new Event('ended'))", "stop()"])
def test_an_unplugged_microphone_ends_the_call_with_its_words(dictation, unplug):
    tab = dictation
    dictate(tab, "kept")
    tab.page.evaluate(f"microphones[0].{unplug}")
    tab.wait(1)
    tab.until("socket.texts.includes('end')")
    tab.emit(heard("too", 1), DONE)
    expect(tab.alert).to_contain_text("The microphone was disconnected")
    assert tab.saved_text().startswith("kept\ntoo\n[Cut short")


def test_nothing_is_dropped_while_connecting(dictation):
    tab = dictation
    tab.start()
    expect(tab.status).to_have_text("Connecting")
    tab.wait(0.2)
    tab.emit(READY, heard("one", 0))
    expect(tab.status).to_have_text("Listening")
    expect(tab.page.get_by_text("Latency 200 ms")).to_be_visible()
    stop(tab)
    assert tab.page.evaluate("socket.samples === capturedSamples")

    tab.start()
    tab.button("Stop").click()
    tab.expect_microphone_released()
    tab.emit(READY)
    tab.until("socket.texts.includes('end')")
    assert tab.page.evaluate("socket.samples === capturedSamples")
    tab.emit(heard("early", 0), DONE)
    assert tab.saved_text() == "early\n"

    tab.page.evaluate("void (window.permission = new Promise(grant => window.grant = grant))")
    tab.button("Dictate").click()
    tab.button("Stop").click()
    tab.page.evaluate("microphones.length = 0; grant()")
    tab.expect_microphone_released()


def test_turns_are_in_the_order_in_which_they_were_spoken(visit, web):
    def said(text, seconds):
        return {"type": "frame", "index": 0, "text": text, "seconds": seconds}

    tab = visit(web(PERSONAPLEX), scripted=True, width=360)
    tab.start("Talk")
    tab.emit(READY, said(" Hel", 1), said("lo.", 1.1), said(" Good", 5), heard("Hi!", 3))
    tab.emit(said(" day.", 5.3), heard("Bye.", 5.6), said(" Bye", 6.5))
    expect(tab.log).to_be_in_viewport(ratio=1)
    expect(tab.button("Stop")).to_be_in_viewport()
    tab.photograph("turns")
    tab.field("Have the model say").focus()
    tab.page.evaluate("socket.drop()")
    expect(tab.button("Talk")).to_be_focused()
    turns = ["Model: Hello.", "You: Hi!", "Model: Good day.", "You: Bye.", "Model: Bye"]
    assert tab.saved_text().splitlines()[:-1] == turns
