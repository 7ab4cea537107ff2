"""Synthesises the clips that the tests and `make demo` play. Training never uses these takes."""

from pathlib import Path

import soundfile

from antiphon import SAMPLE_RATE
from antiphon_runtime.settings import DEMO_CLIP
from demo_training import measures, voices
from demo_training.listener import Listener
from demo_training.turns import string_together

TEST_CLIPS = Path(__file__).resolve().parent.parent / "tests" / "clips"
DEMO_DIGITS = [3, 1, 4, 1, 5]

if __name__ == "__main__":
    takes = voices.piper_takes(voices.CALLER_VOICE, Listener("openai/whisper-base"), 2, seed=1000)
    # Piper can babble on after a word, which Whisper overlooks, so the shortest take is kept.
    takes.sort(key=lambda take: take.span()[0] - take.span()[1])
    by_digit = {take.digit: voices.Take(take.digit, 0.5 * take.audio) for take in takes}
    TEST_CLIPS.mkdir(exist_ok=True)
    for digit in range(10):
        soundfile.write(TEST_CLIPS / f"{digit}.flac", by_digit[digit].audio, SAMPLE_RATE)
    audio, _ = string_together(
        [by_digit[digit] for digit in DEMO_DIGITS],
        gaps=[0.3] * len(DEMO_DIGITS),
        tail=measures.reply_seconds(len(DEMO_DIGITS)),
    )
    soundfile.write(DEMO_CLIP, audio, SAMPLE_RATE)
