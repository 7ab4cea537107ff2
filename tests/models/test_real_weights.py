"""Kyutai's published weights, a large download. Opt in with ANTIPHON_TEST_REAL_WEIGHTS=1."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch

from antiphon import Codec, Session, StartupError, Word
from antiphon_runtime.settings import DEFAULT_MODEL
from helpers import FRAMES, decibels, frames_of, import_or_skip

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("ANTIPHON_TEST_REAL_WEIGHTS"), reason="set ANTIPHON_TEST_REAL_WEIGHTS=1"
    ),
    pytest.mark.timeout(0),
]


def started(client):
    """Only a hub that lacks the files is a reason to skip; a file that does not load is a bug."""
    try:
        client.start()
    except StartupError as error:
        if re.search("cannot download|not found on the hub|is gated", str(error)):
            pytest.skip(str(error))
        raise
    return client


def loudness(audio):
    return np.sqrt(np.mean(audio.reshape(-1, 1920) ** 2, axis=1))


def test_mimi_rebuilds_speech_and_agrees_with_the_reference():
    speech = FRAMES.ravel()
    with started(Codec(model=DEFAULT_MODEL)) as codec:
        codes = codec.encode(speech, codebooks=32)
        audio = codec.decode(codes)
    assert np.corrcoef(loudness(audio), loudness(speech))[0, 1] > 0.9

    loaders = import_or_skip("moshi.models.loaders")
    reference = loaders.get_mimi(loaders.hf_get(loaders.MIMI_NAME, DEFAULT_MODEL), num_codebooks=32)
    with torch.no_grad():
        expected = reference.encode(torch.from_numpy(speech)[None, None])[0].T
        assert np.mean(codes == expected.numpy()) >= 0.995
        assert decibels(audio, reference.decode(torch.from_numpy(codes).T[None])[0, 0]) > 60


def test_moshi_greets_a_silent_caller_in_words_and_aloud():
    with started(Session(model=DEFAULT_MODEL, seed=1)) as session:
        chunks = list(session.stream(np.zeros(8 * 24_000)))
    text = "".join(chunk.text for chunk in chunks)
    assert re.search(r"(?i)\b(hi|hey|hello|good|how|what)\b", text), text
    assert np.mean([chunk.text == "" for chunk in chunks]) > 0.5, "most frames must be padding"
    levels = loudness(np.concatenate([chunk.audio for chunk in chunks]))
    assert levels.max() > 0.01
    assert levels.min() < levels.max() / 10, "speech has pauses, and noise has none"


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is needed to speak the words")
@pytest.mark.parametrize("model", ["kyutai/stt-1b-en_fr", "kyutai/stt-1b-en_fr-candle"])
def test_speech_to_text_hears_a_sentence_and_times_it(model):
    sentence = "the weather will be cold and wet tomorrow morning"
    speech = frames_of(subprocess.check_output(["espeak-ng", "--stdout", "-s", "140", sentence]))
    with started(Session(model=model)) as session:
        events = list(session.transcribe([np.zeros(48_000), *speech]))
    words = [event for event in events if isinstance(event, Word)]
    heard = [word.text.lower().strip(".,") for word in words]
    assert len(set(heard) & set(sentence.split())) >= 7, heard
    assert words[0].start == pytest.approx(2, abs=0.3)
