"""The web page in a browser, with a socket whose server each test plays."""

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
from browsing import TEXT_FILE
from helpers import (
    PERSONAPLEX,
    POCKET_TTS,
    needs,
)

pytestmark = needs("chromium")
READY, DONE = {"type": "ready"}, {"type": "done"}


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
    tab.wait(15)
    tab.emit(heard("last", 8), DONE)
    assert tab.saved_text() == "kept\nback\nlast\n"

    dictate(tab, "kept")
    tab.button("Stop").click()
    tab.wait(7)
    tab.button("Stop").click()
    expect(tab.results.first).to_contain_text("Cut short at 0:01")

    for is_stopped in (True, False):
        dictate(tab, "kept")
        if is_stopped:  # before the hang has shown
            tab.button("Stop").click()
            tab.expect_microphone_released()
        tab.wait(31)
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


def speak_frames(tab, count, loudness):
    tab.page.evaluate(f"socket.emit(...Array({count}).fill(new Int16Array(1920).fill({loudness})))")


def test_typed_texts_are_turns_that_say_what_became_of_them(visit, web):
    def said(text, typed=None):
        return {"type": "frame", "index": 0, "text": text, "seconds": 1, "typed": typed}

    tab = visit(web(PERSONAPLEX), scripted=True)
    tab.start("Talk")
    tab.emit(READY, said(" five"))
    for text in ("hello there", "one", "two three", "never"):
        tab.field("Have the model say").fill(text)
        tab.button("Say it").click()
    tab.emit(said("hello", "speaking"), said(" there", "spoken"))
    speak_frames(tab, 12, 0)
    tab.emit(said("one", "spoken"))
    speak_frames(tab, 12, 3000)
    tab.emit(said(" so", "waiting"), said("two", "speaking"))
    tab.page.evaluate("socket.drop()")
    assert tab.saved_text().splitlines()[:-1] == [
        *("Model: five", "Typed: hello there [not said]", "Typed: one", "Model: so"),
        *("Typed: two [cut off]", "Typed: never [not said]"),
    ]


def test_a_speech_cards_clock_is_what_was_heard(visit, web):
    tab = visit(web(POCKET_TTS), scripted=True)
    tab.button("Speak").click()
    tab.emit(READY, {"type": "frame", "index": 7499, "text": "Hi", "seconds": 600})
    speak_frames(tab, 14, 3000)
    expect(tab.results).to_contain_text("· 0:01")
    tab.button("Stop").click()
    expect(tab.results).to_contain_text("Cut short at 0:01")
