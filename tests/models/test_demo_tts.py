"""`demo-tts` really speaks digits, at the times that it reports: `demo-stt` listens to it."""

import numpy as np
import pytest

from antiphon import InvalidInput
from antiphon_runtime.settings import BUILT_IN_MODELS
from demo_training.listener import DIGITS
from demo_training.measures import AUDIBLE, digits_heard, hear_timed, speak
from demo_training.readings import PACES


@pytest.fixture
def speaker(running):
    with running("demo-tts").session() as session:
        yield session


@pytest.fixture
def dictation(running):
    with running("demo-stt").session() as session:
        yield session


@pytest.mark.parametrize("voice", PACES)
def test_every_digit_is_heard_when_it_is_said_to_be(speaker, dictation, voice):
    names = np.random.default_rng(len(voice)).permutation(DIGITS * 2).tolist()
    audio, words = speak(speaker.with_options(voice=voice), " ".join(names))
    assert [word.text for word in words] == names
    errors, offsets = hear_timed(dictation, audio, words)
    assert errors == 0
    assert np.median(offsets) <= 0.16


@pytest.mark.parametrize(
    ("text", "digits"),
    [
        ("7", [7]),
        ("4598300", [4, 5, 9, 8, 3, 0, 0]),
        ("Call 21-6, or Nine-one.", [2, 1, 6, 9, 1]),
        ("Someone's café owes ninety euros for order 82!", [8, 2]),
        ('three <break time="3s"/> 6', [3, 6]),
    ],
)
def test_only_the_digits_of_a_text_are_heard(speaker, dictation, text, digits):
    assert digits_heard(dictation, speak(speaker, text)[0]) == digits


def test_other_words_are_timed_but_silent(speaker):
    audio, words = speak(speaker, "Hello there, world 1")
    assert [word.text for word in words] == ["Hello", "there,", "world", "1"]
    assert words[-1].start > 1
    assert audio[: int(24_000 * words[-1].start)].reshape(-1, 1920).std(axis=1).max() < AUDIBLE


@pytest.mark.parametrize("text", ["Hello there, world", "Someone is ninety.", ["Hel", "lo"]])
def test_a_text_with_no_digit_is_refused(speaker, text):
    with pytest.raises(InvalidInput, match="only the English digits"):
        list(speaker.speak(text))


def test_the_voice_and_the_padding_bonus_set_the_pace(speaker):
    def length(voice, **options):
        return len(speak(speaker.with_options(voice=voice), "one two eight four", **options)[0])

    assert length("quick") < length("calm")
    assert length("calm", padding_bonus=-3) < length("calm")


def test_the_model_is_small():
    files = (BUILT_IN_MODELS / "demo-tts").rglob("*")
    assert 1e5 < sum(path.stat().st_size for path in files) <= 3e6
