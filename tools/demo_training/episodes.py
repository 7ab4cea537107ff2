"""Stretches of a call, and what each model should do in them.

Text and own audio are indexed as the LM's streams are: what stands at frame n is drawn after
hearing frame n - 1, or of the delayed acoustic codebooks, frame n - 2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import FRAME_RATE
from demo_training.corpus import Corpus
from demo_training.decoder import SILENT
from demo_training.encoder import closing_frame, onset_frame
from demo_training.turns import Spoken
from demo_training.vocabulary import BOUNDARY, MOST_DIGITS, PADDING, Vocabulary
from demo_training.voices import SLOT_FRAMES

Integers: TypeAlias = NDArray[np.int64]

TEXT_DELAY = 0.5  # seconds, as in Kyutai's 1B model
PAUSES = (0.5, 1, 2, 3)  # seconds, for each pause head
_NOTE_LAG = 2  # frames from a word's closing frame to its note
_PATIENCE = 11  # frames from the last note to the reply
_REACTION = 3  # frames from the caller's onset to the model's silence


@dataclass(frozen=True)
class Episode:
    frames: Integers  # of the corpus
    words: list[Spoken]  # some may lie past the last frame


def make_episode(
    corpus: Corpus, length: int, wait_after: Callable[[int], int], chance: np.random.Generator
) -> Episode:
    """Turns one after another. `wait_after(words)` gives the frames of silence after a turn."""
    frames: list[int] = []
    words: list[Spoken] = []
    while len(frames) < length + max(PAUSES) * FRAME_RATE:
        turn = corpus.turns[chance.integers(len(corpus.turns))]
        quiet = turn.frames[-5:]
        if not frames and chance.random() < 0.5:
            lead = chance.integers(length if chance.random() < 0.15 else 20)
            frames += chance.integers(quiet.start, quiet.stop, lead).tolist()
        words += [word.shifted(len(frames)) for word in turn.words]
        size = closing_frame(turn.words[-1]) + wait_after(len(turn.words))
        frames += turn.frames[:size]
        frames += chance.integers(quiet.start, quiet.stop, max(0, size - len(turn.frames))).tolist()
    return Episode(np.array(frames[:length]), words)


def wait_between_dictations(chance: np.random.Generator) -> int:
    return int(chance.integers(12, 30) if chance.random() < 0.3 else chance.integers(38, 70))


def wait_for_reply(words: int, chance: np.random.Generator) -> int:
    """Most callers hear the reply out, some talk over it, and a few then stay silent for long."""
    reply_end = _NOTE_LAG + _PATIENCE + min(words, MOST_DIGITS) * SLOT_FRAMES
    if chance.random() < 0.4:
        return int(chance.integers(8, reply_end))
    return reply_end + int(chance.integers(200 if chance.random() < 0.1 else 25))


def transcript(episode: Episode, vocabulary: Vocabulary) -> Integers:
    text = np.full(len(episode.frames), PADDING)
    for word in episode.words:
        frame = round(word.start + TEXT_DELAY * FRAME_RATE) + 1
        if frame - 1 < len(text) and text[frame - 1] == PADDING:
            text[frame - 1] = BOUNDARY
        text[frame : frame + 1] = vocabulary.words[word.digit]
    return text


def pauses(episode: Episode) -> NDArray[np.bool_]:
    """[frames, heads]: whether the caller is silent now, and will be for that head's time."""
    heard_until = np.arange(len(episode.frames))[:, None, None]
    starts, ends = np.array([(word.start, word.end) for word in episode.words]).T[:, :, None]
    speaks = (ends > heard_until - 1) & (starts < heard_until + FRAME_RATE * np.array(PAUSES))
    return np.asarray(~speaks.any(axis=1))


def read_back(episode: Episode, vocabulary: Vocabulary) -> tuple[Integers, Integers]:
    """The dialogue model's text, and the numbers of its own audio frames."""
    length = len(episode.frames)
    text, voice = np.full(length, PADDING), np.full(length, SILENT)
    heard: list[int] = []

    def write(frame: int, token: int) -> None:
        text[frame : frame + 1] = token

    for word, following in zip(episode.words, [*episode.words[1:], None], strict=True):
        heard.append(word.digit)
        noted = closing_frame(word) + _NOTE_LAG
        note = f"<digit {len(heard)} is {word.digit}>"
        write(noted, vocabulary.notes[note if len(heard) <= MOST_DIGITS else "<one too many>"])

        start = noted + _PATIENCE
        stop = min(length, onset_frame(following) + _REACTION) if following else length
        if stop <= start:
            continue
        reply, heard = heard[:MOST_DIGITS], []
        for place, digit in enumerate(reply):
            cue = start + place * SLOT_FRAMES
            if cue < stop:
                write(cue, vocabulary.notes[f"<say {place + 1} of {len(reply)}>"])
            if spoken := max(0, min(SLOT_FRAMES, stop - cue - 1)):
                write(cue + 1, vocabulary.words[digit])
                voice[cue + 1 : cue + 1 + spoken] = digit * SLOT_FRAMES + np.arange(spoken)
        if stop <= start + len(reply) * SLOT_FRAMES:
            write(stop, vocabulary.notes["<interrupted>"])
    return text, voice
