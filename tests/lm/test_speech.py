"""Pocket TTS through the real services."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from antiphon import Codec, InvalidInput, Mismatch, Session
from helpers import (
    CASES,
    POCKET_TTS,
    SPEECH,
    SPEECH_FILE,
    Feed,
    RawStream,
    antiphon,
    assert_fails,
    assert_same,
    decibels,
)
from kyutai_cases import KYUTAI_TTS, Case
from relay import Relay

TEXT = "Hello world, the quick brown fox."
EXPECTED = load_file(POCKET_TTS / "expected.safetensors")["output_pcm"]
RECORDING, UPSTREAM_VOICE = POCKET_TTS / "voice.wav", POCKET_TTS / "voice.safetensors"
STORY = "Dr. Smith paid $1,000.50 at example.com! Was it 98.6, e.g. warm?\r\n\r\nThe end"


def audio_of(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


def speak(servers, text=TEXT, steps=None, spell_numbers=True, **options):
    session = servers.session(**{"temperature": 0} | options)
    return audio_of(session.speak(text, steps=steps, spell_numbers=spell_numbers))


@pytest.mark.parametrize("voice", [RECORDING, UPSTREAM_VOICE, "voice", None])
def test_the_case_alone_and_four_at_once(tts, voice):
    assert decibels(speak(tts, voice=voice), EXPECTED) > 50
    with ThreadPoolExecutor(4) as pool:
        for audio in pool.map(lambda _: speak(tts, voice=voice), range(4)):
            assert decibels(audio, EXPECTED) > 50


def test_each_utterance_has_its_own_voice_seed_temperature_and_steps(tts):
    base = {"text": STORY, "seed": 1, "temperature": 0.3}
    changes = [
        {},
        {"seed": 2},
        {"temperature": 0.1},
        {"steps": 3},
        {"steps": 2},
        {"voice": SPEECH_FILE},
    ]
    alone = [speak(tts, **base | change) for change in changes]
    assert len({audio[:4000].round(3).tobytes() for audio in alone}) == len(changes)
    with ThreadPoolExecutor(len(changes)) as pool:
        together = pool.map(lambda change: speak(tts, **base | change), changes)
        assert min(map(decibels, together, alone)) > 50


def test_how_the_text_arrives_changes_nothing_and_no_text_is_lost(tts):
    session = tts.session(seed=3)
    whole, spelled_out = list(session.speak(STORY)), list(session.speak(iter(STORY)))
    assert [chunk.index for chunk in whole] == list(range(len(whole)))
    assert "".join(chunk.text for chunk in whole) == STORY
    assert [chunk.text for chunk in spelled_out] == [chunk.text for chunk in whole]
    assert decibels(audio_of(spelled_out), audio_of(whole)) > 60


def test_each_piece_starts_afresh_from_the_voice(tts):
    assert decibels(speak(tts, f"{TEXT} {TEXT} {TEXT}"), np.tile(EXPECTED, 3)) > 50


@pytest.mark.parametrize("start", [f"{TEXT} And", TEXT])
def test_speech_starts_with_the_first_whole_sentence(tts, start):
    call = tts.session(temperature=0).speak(feed := Feed(start))
    assert decibels(audio_of(next(call) for _ in range(11)), EXPECTED) > 50
    feed.put(" more")
    feed.end()
    assert "".join(chunk.text for chunk in call).strip().endswith("more")


def test_numbers_are_spelled_unless_turned_off(tts):
    spelled = speak(tts, "It is 12%.")
    assert decibels(spelled, speak(tts, "It is twelve percent.")) > 60
    assert decibels(speak(tts, "It is 12%.", spell_numbers=False)[:9600], spelled[:9600]) < 40


def test_markup_is_not_spoken_unless_cleaning_is_off(tts):
    text, session = (
        "\x1b[1m## Hello\0 **world**, the [quick](http://a.io) brown fox 🦊",
        tts.session(temperature=0),
    )
    assert decibels(audio_of(session.speak(text)), EXPECTED) > 50
    assert decibels(audio_of(session.speak(text, clean=False))[:9600], EXPECTED[:9600]) < 40


def test_a_break_or_nothing_to_say_is_a_silence(tts):
    for text in ("...", "😊"):
        assert speak(tts, text).tolist() == [0] * 4 * 1920
    expected = np.concatenate([EXPECTED, np.zeros(10 * 1920), EXPECTED])
    assert decibels(speak(tts, f'{TEXT}<break time="0.8s"/>{TEXT}'), expected) > 50


def resumed_after(servers, speak, cuts):
    with Relay(servers.lm) as lm:
        for chunk in speak(Session(servers.codec, lm.address, seed=5)):
            yield chunk
            if cuts(chunk):
                lm.cut()


def test_speech_resumes_inside_code_a_list_a_silence_and_a_long_number(tts):
    text = '```\n- a\nb\nc\n```\n- d. e\nF <break time="4s"/> $777,777,777,777.77 g\n\nH.'
    chunks = resumed_after(tts, lambda s: s.speak(text), lambda chunk: chunk.index % 12 == 0)
    assert_same(list(chunks), list(tts.session(seed=5).speak(text)))


def test_speech_resumes_after_a_sentence_that_only_a_stall_ended(tts):
    feed, rest, texts = Feed("Hi."), 'There <break time="8s"/>', []
    for chunk in resumed_after(tts, lambda s: s.speak(feed), lambda chunk: "break" in chunk.text):
        texts += [chunk.text] * bool(chunk.text)
        if chunk.index == 0:
            feed.put(rest, None)
    assert texts == ["Hi.", "There ", '<break time="8s"/>']


def test_say_writes_each_piece_as_a_cue(tts, tmp_path):
    text = f'# **{TEXT}**<break time="0.8s"/>{TEXT}'
    for name in ("a.srt", "a.json"):
        flags = ["--subtitles", tmp_path / name, "--temperature", 0, *tts.flags]
        assert antiphon("say", text, *flags).returncode == 0
    assert json.loads((tmp_path / "a.json").read_text())["words"] == [
        {"text": TEXT, "start": 0, "end": 0.88},
        {"text": TEXT, "start": 1.68, "end": 2.56},
    ]
    assert f"2\n00:00:01,680 --> 00:00:02,680\n{TEXT}\n" in (tmp_path / "a.srt").read_text()
    assert_fails(antiphon("say", TEXT, "--subtitles", tmp_path / "a.doc", *tts.flags), ".srt")


def test_a_slow_reader_holds_the_model_back_and_cancelling_frees_the_slot(tts):
    with RawStream(tts, "Speak") as stream:
        stream.configure(window=4).send(text={"text": f"{TEXT} " * 100})
        assert [next(stream.call).frame.index for _ in range(4)] == [0, 1, 2, 3]
        time.sleep(0.3)
        stream.send(frames_read=2).send(config={})
        frames = []
        with pytest.raises(grpc.RpcError):
            frames.extend(stream.call)
        assert len(frames) <= 2
    next(call := tts.session().speak(f"{TEXT} " * 1000))
    assert tts.taken_slots() == [0, 1, 1]
    call.close()
    assert len(list(tts.session(max_frames=3).speak(TEXT))) == 3


def test_a_cloned_voice_is_saved_and_sent_only_once(tts, tmp_path):
    soundfile.write(tmp_path / "new.wav", SPEECH[::-1], 24_000)
    saved = tmp_path / "mine.safetensors"
    assert antiphon("clone", tmp_path / "new.wav", "-o", saved, *tts.flags).returncode == 0
    file = {"sha256": hashlib.sha256(saved.read_bytes()).hexdigest(), "size": saved.stat().st_size}

    def first_answer():
        with RawStream(tts, "Speak") as stream:
            return next(stream.send(config={"voice_file": file}).call).WhichOneof("kind")

    assert first_answer() == "send_voice"
    from_recording = speak(tts, voice=tmp_path / "new.wav")
    assert decibels(speak(tts, voice=saved), from_recording) > 60
    assert first_answer() == "accepted"


def test_a_voice_of_format_1_still_opens(tts):
    assert decibels(speak(tts, voice=CASES / "version-1.voice"), EXPECTED) > 50


def test_upstreams_older_voice_files_open(tts, tmp_path):
    tensors = {}
    for name, cache in load_file(UPSTREAM_VOICE).items():
        if name.endswith("/cache"):
            tensors[name] = torch.cat([cache, torch.full_like(cache, torch.nan)], dim=2)
            tensors[name.replace("cache", "current_end")] = torch.zeros(cache.shape[2])
    save_file(tensors, tmp_path / "old.safetensors")
    assert decibels(speak(tts, voice=tmp_path / "old.safetensors"), EXPECTED) > 50


LAYER = "transformer.layers.1.self_attn"


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({f"{LAYER}/cache": torch.ones(2, 1, 16, 3, 64)}, "another model"),
        ({f"{LAYER}/cache": torch.full((2, 1, 16, 2, 64), torch.nan)}, "finite"),
        ({f"{LAYER}/offset": torch.tensor([99])}, "wrong offset"),
        ({f"{LAYER}/offset": torch.tensor([3])}, "differ in length"),
        ({"stray": torch.ones(1)}, "holds stray"),
        ({"latents": torch.ones(3, 32)}, "not a voice"),
        ({"huge": torch.ones(2_000_000)}, "too large"),
    ],
)
def test_a_wrong_voice_file_is_refused(tts, tmp_path, changes, phrase):
    save_file(load_file(UPSTREAM_VOICE) | changes, tmp_path / "voice.safetensors")
    with pytest.raises(InvalidInput, match=phrase):
        speak(tts, voice=tmp_path / "voice.safetensors")


def test_another_variants_voice_is_refused_and_a_rounded_one_is_not(tts, tmp_path):
    voice, noise = load_file(UPSTREAM_VOICE), torch.Generator().manual_seed(0)

    def changed(error):
        caches = {name: cache for name, cache in voice.items() if name.endswith("/cache")}
        factors = (1 + error * torch.randn(c.shape, generator=noise) for c in caches.values())
        caches = {name: cache * next(factors) for name, cache in caches.items()}
        save_file(voice | caches, path := tmp_path / f"{error}.safetensors")
        return path

    assert len(speak(tts, voice=changed(0.02)))
    with pytest.raises(InvalidInput, match="made for another model"):
        speak(tts, voice=changed(1))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"text": ""}, "empty"),
        ({"text": " \n"}, "empty"),
        ({"text": []}, "empty"),
        ({"text": "a " * 30_000}, "too long"),
        ({"text": iter([" " * 30_000] * 2)}, "too long"),
        ({"text": b"bytes"}, "must be a string"),
        ({"text": ["fine", 7]}, "must be a string"),
        ({"voice": "nobody"}, "unknown voice 'nobody'"),
        ({"voice": "model"}, "unknown voice"),
        ({"voice": "absent.wav"}, "absent.wav"),
        ({"steps": 65}, "steps must be"),
        ({"temperature": 1e9}, "temperature must be"),
        ({"prompt": "Be kind."}, "no prompt"),
    ],
)
def test_bad_input_is_refused(tts, options, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        speak(tts, **options)


def test_wrong_messages_are_refused(tts):
    forged = {"voice_file": {"sha256": "0" * 64, "size": 3}}
    for method, messages in [
        ("Speak", [{"config": forged}, {"voice_part": b"abc"}]),
        ("Speak", [{"config": forged}, {"text": {"text": "Hello."}}]),
        ("Speak", [{"config": {"voice_name": "../pocket-tts/voice"}}]),
        ("Decode", [{"config": {"latents": True}}, {"frame": {"latent": [0.0] * 31}}]),
        ("Decode", [{"config": {"latents": True}}, {"frame": {"latent": [np.nan] * 32}}]),
    ]:
        with RawStream(tts, method) as stream:
            for message in messages:
                stream.send(**message)
            assert stream.status()[0] == grpc.StatusCode.INVALID_ARGUMENT


def test_the_kinds_of_model_are_not_confused(tts, servers):
    with pytest.raises(InvalidInput, match="is a text-to-speech model"):
        next(tts.session().stream(SPEECH))
    with pytest.raises(InvalidInput, match="not a text-to-speech model"):
        speak(servers)
    with pytest.raises(InvalidInput, match="no codes"):
        Codec(tts.codec).encode(SPEECH)
    with pytest.raises(Mismatch):
        next(Session(servers.codec, tts.lm).speak(TEXT))


def test_say_reads_an_argument_a_pipe_and_files_as_people_save_them(tts, tmp_path):
    def say(*arguments, **options):
        output = tmp_path / "out.wav"
        flags = ["-o", output, "--temperature", 0, "--json", *tts.flags]
        result = antiphon("say", *arguments, *flags, **options)
        assert result.returncode == 0, result.stderr
        return output.read_bytes(), [json.loads(line) for line in result.stdout.splitlines()]

    text = "Héllo there,\nold fox.\n\nA title\n\nBye.\n"
    audio, pieces = expected = say(text)
    assert [piece["text"].strip() for piece in pieces] == [
        "Héllo there,\nold fox.",
        "A title",
        "Bye.",
    ]
    assert say(input=text)[0] == audio
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        (tmp_path / "text").write_text(text, encoding=encoding, newline="\r\n")
        assert say("--file", tmp_path / "text") == expected
    assert [piece["text"] for piece in say(input="1\t2\t3")[1]] == ["1\t2\t3"]
    (tmp_path / "text").write_text(text, encoding="cp1252")
    assert_fails(antiphon("say", "-f", tmp_path / "text", "--json", *tts.flags), "save it as UTF-8")


def test_say_gives_the_words_of_a_model_that_times_them(running, tmp_path):
    case, path = Case.read(), tmp_path / "words.json"
    options = {name.replace("_", "-"): value for name, value in case.options.items() if value}
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["--voice", case.voice, "--temperature", 0, *running(KYUTAI_TTS).flags]
    result = antiphon("say", case.text, "--json", "--subtitles", path, *flags)
    assert result.returncode == 0, result.stderr
    words = json.loads(path.read_text())["words"]
    assert list(map(json.loads, result.stdout.splitlines())) == words
    assert [word["text"] for word in words] == case.words
    assert [round(word["start"] * 12.5) for word in words] == case.expected["word_steps"].tolist()
    dry_run = antiphon("say", "# Plan (5)\nGo", "--dry-run", "--language", "en", *flags)
    assert dry_run.stdout == "Plan five.\nGo\n", dry_run.stderr
