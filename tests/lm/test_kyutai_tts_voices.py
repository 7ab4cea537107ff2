"""Kyutai TTS's voices: from the hub, from files, and in the blocks that callers share."""

import contextlib
import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from antiphon import Busy, InvalidInput, VoiceName
from antiphon_lm.families.kyutai_tts.voice_blocks import Embedding, VoiceBlocks
from antiphon_lm.families.kyutai_tts.voices import DEFAULT_VOICE, HUB_VOICES
from helpers import SPEECH_FILE, serve
from kyutai_cases import CASE, FIRST, KYUTAI_TTS, SECOND, SUFFIX, VARIANTS
from mock_hub import mock_hub, use_hub

FIRST_FILE = KYUTAI_TTS / "voices" / (FIRST + SUFFIX)
LATENTS = load_file(FIRST_FILE)["speaker_wavs"]


def first_codes(session):
    return next(session.with_options(temperature=0).speak(CASE.text)).codes.tolist()


def test_each_hub_voice_is_fetched_on_first_use_and_no_name_reaches_a_path(tmp_path, monkeypatch):
    model = shutil.copytree(KYUTAI_TTS, tmp_path / "model")
    voices = (model / "voices").rename(tmp_path / "voices")
    (voices / DEFAULT_VOICE).parent.mkdir()
    save_file({"speaker_wavs": LATENTS}, voices / (DEFAULT_VOICE + SUFFIX))
    shutil.copy(FIRST_FILE, tmp_path / f"outside.wav{SUFFIX}")
    save_file({"speaker_wavs": LATENTS}, voices / f"old.wav{SUFFIX}", {"sig": "ffff", "epoch": "7"})
    with mock_hub({HUB_VOICES: voices, "kyutai/tts": model}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        with serve("kyutai/tts", slots=2, prompt_cache=0) as servers:
            hub.downloads.clear()
            for case in (VARIANTS["codebooks"], VARIANTS["break"], VARIANTS["codebooks"]):
                case.check(case.speak(servers.session()))
            assert first_codes(servers.session()) == CASE.expected["output_codes"][0].tolist()
            for name in ("studio/third.wav", "../outside.wav", str(tmp_path / "outside.wav")):
                with pytest.raises(InvalidInput, match=re.escape(f"unknown voice '{name[:40]}")):
                    first_codes(servers.session(voice=VoiceName(name)))
            assert hub.downloads == [name + SUFFIX for name in (FIRST, SECOND, DEFAULT_VOICE)]
            with pytest.raises(InvalidInput, match=r"voice old\.wav was made for other weights"):
                first_codes(servers.session(voice="old.wav"))


def test_a_checkpoints_own_voices_are_listed_and_a_voices_file_is_the_same_voice(running):
    servers = running(KYUTAI_TTS)
    speech = servers.session().info().lm.speech
    assert (list(speech.voices), speech.default_voice) == ([FIRST, SECOND], FIRST)
    expected = CASE.expected["output_codes"][0].tolist()
    assert first_codes(servers.session(voice=FIRST_FILE)) == expected
    with pytest.raises(InvalidInput, match=r"cannot clone a recording such as .*speech\.wav"):
        first_codes(servers.session(voice=SPEECH_FILE))


@pytest.mark.parametrize(
    ("latents", "metadata", "complaint"),
    [
        (LATENTS, {"sig": "0a1b2c3d", "epoch": "8"}, "made for other weights: '0a1b2c3d@8'"),
        (LATENTS[:, :16], None, "was made for other weights: it must hold speaker_wavs"),
        (LATENTS.repeat(1, 1, 6), None, "must have 1 to 125 frames"),
        (LATENTS * torch.nan, None, "is damaged"),
        (LATENTS[:, :, :9], None, "studio/second.wav is not as long as the first voice"),
    ],
)
def test_a_wrong_voice_file_is_refused_by_name(running, tmp_path, latents, metadata, complaint):
    save_file(
        {"speaker_wavs": latents.contiguous()}, file := tmp_path / "mine.safetensors", metadata
    )
    with pytest.raises(InvalidInput, match=rf"mine\.safetensors: .*{complaint}"):
        next(running(KYUTAI_TTS).session(voice=file).speak("Hi.", second_voice=SECOND))


def voice(number, frames=3):
    return Embedding(f"{number} {frames}", torch.zeros(frames, 1))


def test_a_voice_takes_one_block_and_the_least_recent_gives_way():
    blocks = VoiceBlocks(total=20, cached=6)

    def use(number):
        with blocks.reserve([voice(number)]) as held:
            return list(held)

    assert [use(number)[0] for number in (1, 2, 1, 3, 1)] == [0, 5, 0, 5, 0]
    assert use(4)[1:] == [1, 2, 3, 4]


@given(st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=2), st.integers(1, 3)), max_size=30))
def test_a_block_that_is_held_is_never_given_to_another_voice(events):
    blocks, calls = VoiceBlocks(total=12, cached=7), []
    for numbers, frames in events:
        if numbers:
            with contextlib.suppress(Busy):
                call = contextlib.ExitStack()
                calls.append(
                    (call, call.enter_context(blocks.reserve([voice(n, frames) for n in numbers])))
                )
        elif calls:
            calls.pop(frames % len(calls))[0].close()
        contents = {pair for _, held in calls for pair in held.items()}
        assert len(contents) == len(dict(contents))
        assert all(len(held) == 5 and max(held) < 12 for _, held in calls)
