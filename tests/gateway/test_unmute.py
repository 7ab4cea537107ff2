"""moshi-server's text-to-speech socket, as Unmute uses it."""

import asyncio
import itertools

import msgpack
import numpy as np
import pytest
import sphn
from hypothesis import given
from hypothesis import strategies as st

from antiphon import Chunk
from antiphon_gateway.routes.unmute import WordEstimator
from helpers import POCKET_TTS, decibels
from kyutai_cases import CASE, KYUTAI_TTS
from wire import connect, talk

TEXT, EOS = "Hello world. The quick brown fox.", msgpack.packb({"type": "Eos"})


def text(words):
    return msgpack.packb({"type": "Text", "text": words})


def speak(url, messages, query=""):
    received = talk(f"{url}/api/tts_streaming?format=PcmMessagePack&seed=1&{query}", messages)
    return list(map(msgpack.unpackb, received))


def audio_of(received):
    return np.concatenate([message["pcm"] for message in received if message["type"] == "Audio"])


def test_speech_goes_out_while_words_come_in(everything, running):
    async def call():
        query = (
            "format=PcmMessagePack&seed=1&cfg_alpha=1.5&voice=unmute-prod-website%2Fp329_022.wav"
        )
        async with connect(f"{everything}/api/tts_streaming?{query}") as socket:
            assert msgpack.unpackb(await socket.receive_bytes()) == {"type": "Ready"}
            assert await asyncio.to_thread(running(POCKET_TTS).taken_slots) == [0, 1, 1]
            for word in TEXT.split()[:3]:
                await socket.send_bytes(text(word))
            first = await socket.receive_bytes()
            for message in [*map(text, TEXT.split()[3:]), EOS]:
                await socket.send_bytes(message)
            rest = [message.data async for message in socket]
            assert socket.close_code == 1000
        return list(map(msgpack.unpackb, [first, *rest]))

    received = asyncio.run(call())
    expected = np.concatenate([c.audio for c in running(POCKET_TTS).session(seed=1).speak(TEXT)])
    assert decibels(audio_of(received), expected) > 60
    words = [message for message in received if message["type"] == "Text"]
    assert [word["text"] for word in words] == TEXT.split()
    assert words[-1]["stop_s"] <= len(expected) / 24_000 + 1e-4


def test_kyutai_tts_takes_its_voice_and_options_and_gives_true_word_times(web):
    options = "cfg_alpha={guidance}&padding_bonus={padding_bonus}&codebooks={codebooks}"
    query = f"voice={CASE.voice}&temperature=0&{options.format(**CASE.options)}"
    received = speak(web(KYUTAI_TTS), [*map(text, CASE.text.split()), EOS], query)
    words = [(m["text"], round(m["start_s"] * 12.5)) for m in received if m["type"] == "Text"]
    assert words == list(zip(CASE.words, CASE.expected["word_steps"], strict=True))
    assert decibels(audio_of(received), CASE.expected["output_pcm"]) > 60


@pytest.mark.parametrize("form", ["Pcm", "OggOpus", "OggOpusMessagePack"])
def test_the_other_formats_and_plain_text_messages(everything, form):
    expected = audio_of(speak(everything, [text(TEXT), EOS]))
    received = talk(f"{everything}/api/tts_streaming?format={form}&seed=1", [TEXT, b"\0"])
    if form == "Pcm":
        assert decibels(np.frombuffer(b"".join(received), "<f4"), expected) > 60
        return
    if form == "OggOpusMessagePack":
        received = [m["data"] for m in map(msgpack.unpackb, received) if m["type"] == "OggOpus"]
    reader = sphn.OpusStreamReader(24_000)
    assert sum(len(reader.append_bytes(page)) for page in received) == len(expected)


def test_an_utterance_without_words_just_ends(everything):
    assert speak(everything, [text(" "), EOS]) == [{"type": "Ready"}]


@pytest.mark.parametrize(
    ("query", "message", "phrase"),
    [
        (f"voice={POCKET_TTS / 'voice.wav'}", EOS, "not a path"),
        ("voice=../pocket-tts/voice.wav", EOS, "not a path"),
        ("voice=hf://kyutai/tts-voices/a.wav", EOS, "not a path"),
        ("voice=nobody", EOS, "unknown voice 'nobody'"),
        ("voices=a&voices=b", EOS, "one `voice`"),
        ("temperature=warm", EOS, "number"),
        ("", b"\xc1", "msgpack"),
        ("", text(7), "must be Text"),
        ("", text("word " * 20_000), "too long"),
        ("", msgpack.packb({"type": "Voice", "embeddings": [0.0], "shape": [1]}), "embeddings"),
    ],
    ids=range(10),
)
def test_errors_are_reported(everything, running, query, message, phrase):
    assert phrase in speak(everything, [message], query)[-1]["message"]
    running(POCKET_TTS).wait_until_empty()


def test_a_voice_with_slashes_is_never_opened_though_such_a_file_exists(everything):
    relative = (POCKET_TTS / "voice.wav").relative_to(POCKET_TTS.parents[2])
    assert "unknown voice" in speak(everything, [EOS], f"voice={relative}")[-1]["message"]


def test_a_close_is_answered_while_the_speech_goes_on_and_frees_the_slot(everything, running):
    async def call():
        async with connect(f"{everything}/api/tts_streaming?format=Pcm") as socket:
            for message in (text("A long story. " * 3000), EOS):
                await socket.send_bytes(message)
            await socket.receive_bytes()
            await socket.close()
            return socket.close_code

    assert asyncio.run(call()) == 1000
    running(POCKET_TTS).wait_until_empty()


@given(
    st.lists(st.tuples(st.text("ab. ", min_size=1, max_size=40), st.integers(1, 40)), max_size=5)
)
def test_estimated_words_are_in_order_and_within_their_piece(pieces):
    estimator, indices, words, spans = WordEstimator(), itertools.count(), [], []
    for piece, frames in pieces:
        for place, index in zip(range(frames), indices, strict=False):
            words += estimator.push(Chunk(index, None, piece * (place == 0), None, None, None))
        spans += [(0.08 * (index + 1 - frames), 0.08 * (index + 1))] * len(piece.split())
    words += estimator.end_piece()
    assert [word.text for word in words] == [word for piece, _ in pieces for word in piece.split()]
    for word, (start, end) in zip(words, spans, strict=True):
        assert start - 1e-9 <= word.start < word.end <= end + 1e-9
    assert all(one.end <= next.start + 1e-9 for one, next in itertools.pairwise(words))
