"""The built-in models really hear and answer, through real services, on synthetic clips."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
import torch

from antiphon import FRAME_RATE, Marker, TurnEnd, Word
from antiphon_runtime.settings import BUILT_IN_MODELS
from demo_training import measures
from demo_training.measures import Reply
from demo_training.turns import string_together
from demo_training.voices import SLOT_FRAMES, Take
from helpers import ROOT, Feed, antiphon, decibels, import_or_skip, serve

TAKES = [
    Take(digit, soundfile.read(ROOT / "tests" / "clips" / f"{digit}.flac", dtype="float32")[0])
    for digit in range(10)
]
STRINGS = [[0, 1, 2, 3, 4], [9, 8, 7, 6, 5], [7], [2, 2, 2, 9, 9], [4, 0, 6, 1, 8, 3, 5, 7]]


def say(digits, gap=0.3, tail=None):
    tail = measures.reply_seconds(len(digits)) if tail is None else tail
    return string_together([TAKES[digit] for digit in digits], [gap] * len(digits), tail)


def reply_to(session, audio, **options):
    return Reply.of(list(session.stream(audio, **options)))


def outline(events):
    return [event.text if isinstance(event, Word) else type(event) for event in events]


@pytest.fixture(scope="module", params=["float32", "int8"])
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def dictation(precision):
    with serve("demo-stt", precision=precision, slots=2) as servers:
        yield servers.session()


@pytest.fixture(scope="module")
def dialogue(precision):
    with serve("demo", precision=precision, slots=10) as servers:
        yield servers.session()


@pytest.mark.parametrize("digits", STRINGS)
def test_digits_are_transcribed_and_timed_to_the_last_sample(dictation, digits):
    audio, said = say(digits)
    errors, offsets = measures.transcribe(dictation, audio[: int(said[-1].end * 1920) - 500], said)
    assert errors == 0
    assert max(offsets) <= 0.24


def test_each_turn_ends_once_and_silence_has_no_words(dictation):
    audio = [np.zeros(4 * 24_000), say([1, 2], tail=3)[0], say([3], tail=3)[0]]
    assert outline(dictation.transcribe(audio)) == ["one", "two", TurnEnd, "three", TurnEnd]


def test_a_marker_brings_out_the_last_word_and_leaves_the_clock_right(dictation):
    (first, _), (second, said) = say([6, 4], tail=0), say([8])
    call = dictation.transcribe(feed := Feed(first, Marker()), turns=False)
    assert outline(itertools.islice(call, 3)) == ["six", "four", Marker]
    feed.put(second)
    feed.end()
    (word,) = call
    assert word.text == "eight"
    assert word.start == pytest.approx(len(first) / 24_000 + said[0].start / FRAME_RATE, abs=0.24)


def test_digits_are_read_back_once_the_caller_stops(dialogue):
    def check(digits, gap):
        audio, said = say(digits, gap)
        reply = reply_to(dialogue, audio)
        assert reply.digits == digits, gap
        assert 0 < reply.start - said[-1].end / FRAME_RATE <= 1.5, (digits, gap)

    with ThreadPoolExecutor(10) as pool:  # the calls share their steps
        list(pool.map(check, 2 * STRINGS, [0.1] * 5 + [0.7] * 5))


def test_the_voice_says_what_the_text_says(dialogue):
    """Each digit sounds the same wherever it is said, and unlike any other."""

    def sounds(digits):
        chunks = list(dialogue.stream(say(digits)[0]))
        starts = [chunk.index for chunk in chunks if chunk.text]
        words = [[c.audio for c in chunks[start : start + SLOT_FRAMES]] for start in starts]
        return dict(zip(digits, words, strict=True))

    with ThreadPoolExecutor() as pool:
        low, high, mixed = pool.map(sounds, [STRINGS[0], STRINGS[1], STRINGS[4]])
    once = low | high
    for digit, sound in mixed.items():
        assert [other for other in once if decibels(sound, once[other]) > 10] == [digit]


def test_a_quiet_noisy_telephone_line_is_understood(dialogue):
    audio = soxr.resample(say(STRINGS[1])[0], 24_000, 8000)
    line = 0.2 * audio + np.random.default_rng(0).normal(0, 0.0005, len(audio))
    assert reply_to(dialogue, line, sample_rate=8000).digits == STRINGS[1]


def test_talking_over_the_model_silences_it_and_starts_a_new_turn(dialogue):
    def check(after):
        (first, _), (second, said) = say(STRINGS[0], tail=after - 0.3), say([9, 5])
        chunks = list(dialogue.stream([first, second]))
        onset, end = len(first) / 1920 + np.array([said[0].start, said[-1].end])
        cut_short, next_reply = Reply.of(chunks[: int(end)]), Reply.of(chunks[int(end) :])
        assert cut_short.digits in [STRINGS[0][:count] for count in range(1, 5)], after
        assert cut_short.end - onset / FRAME_RATE <= 0.5, after
        assert next_reply.digits == [9, 5], after

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, [1.7, 2.3, 3.4]))


def test_the_model_says_nothing_to_silence(dialogue):
    with ThreadPoolExecutor(2) as pool:
        lines = [np.zeros(20 * 24_000), np.random.default_rng(0).normal(0, 0.002, 20 * 24_000)]
        for reply in pool.map(lambda line: reply_to(dialogue, line), lines):
            assert (reply.digits, reply.start) == ([], np.inf)


@pytest.mark.timeout(600)
def test_a_long_call_still_works(running):
    """Two minutes wrap every window eight times. Thirty take minutes to run, so are on request."""
    minutes = int(os.environ.get("ANTIPHON_TEST_CALL_MINUTES", 2))
    turns = [say(digits)[0] for digits in STRINGS]
    rounds = 1 + minutes * 60 * 24_000 // sum(map(len, turns))
    text = "".join(chunk.text for chunk in running("demo").session().stream(turns * rounds))
    assert measures.digits_of(text) == list(itertools.chain(*STRINGS)) * rounds


def test_the_reference_gives_the_same_conversation(running):
    import_or_skip("moshi")
    from peers.references import load_checkpoint, reference_steps

    checkpoint, audio = load_checkpoint(BUILT_IN_MODELS / "demo"), say(STRINGS[0])[0]
    with torch.no_grad(), running("demo").session() as session:
        mimi = checkpoint.get_mimi()
        expected = reference_steps(checkpoint, mimi.encode(torch.from_numpy(audio)[None, None]))
        chunks = list(session.stream(audio))
        assert [[c.text_token, *c.codes] for c in chunks] == expected[0].T.tolist()
        assert decibels(Reply.of(chunks).audio, mimi.decode(expected[:, 1:])[0, 0]) > 60


def test_the_bundled_clip_through_the_commands():
    clip = BUILT_IN_MODELS / "caller.flac"
    assert antiphon("talk", clip, "--model", "demo").stdout.strip() == "three one four one five"
    transcript = json.loads(antiphon("transcribe", clip, "--json", "--model", "demo-stt").stdout)
    assert transcript["text"] == "three one four one five"


def test_the_models_are_small():
    assert 1e6 < sum(path.stat().st_size for path in BUILT_IN_MODELS.rglob("*")) <= 12e6
