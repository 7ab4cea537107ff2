"""Calls to `demo` that are steered as an agent would steer them. The tests use these too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TypeAlias

import numpy as np

from antiphon import FRAME_RATE, FRAME_SAMPLES, Chunk, Session
from antiphon.frames import Samples
from demo_training.listener import DIGITS
from demo_training.measures import Clip, Reply, reply_seconds
from demo_training.vocabulary import BOUNDARY
from demo_training.voices import SLOT_FRAMES

_LONGEST_DELAY = 500  # frames that an injection may take to start
_WATCHED = 40  # frames after the steering, in which the model must not go on by itself


@dataclass(frozen=True)
class Trial:
    digits: list[int]  # to inject
    turn: Clip  # that the steering answers
    next_turn: Clip  # that the model must read back afterwards
    reaction: int  # frames from the edge of a turn to the program's acting on it

    @property
    def text(self) -> str:
        return " ".join(DIGITS[digit] for digit in self.digits)


@dataclass(frozen=True)
class Outcome:
    expected: list[int]  # the digits that the steering asked for
    speech: Samples  # of the model, from the steering on
    read_back: Reply  # to the next turn


class SteeredCall:
    """A call that hears only what it is given, so that the steering lands on a known frame."""

    def __init__(self, session: Session) -> None:
        self._line: SimpleQueue[Samples | None] = SimpleQueue()
        self.stream = session.stream(self._pieces())

    def hear(self, audio: Samples) -> list[Chunk]:
        """Takes whole frames."""
        self._line.put(audio)
        return [next(self.stream) for _ in range(len(audio) // FRAME_SAMPLES)]

    def wait(self, frames: int) -> list[Chunk]:
        return self.hear(np.zeros(frames * FRAME_SAMPLES, dtype=np.float32))

    def hear_turn(self, turn: Clip, pause: int) -> list[Chunk]:
        """Takes a turn up to its last word, and then `pause` frames more."""
        audio, said = turn
        return self.hear(audio[: (int(said[-1].end) + pause) * FRAME_SAMPLES])

    def wait_for_injection(self) -> list[Chunk]:
        """Runs until an injection starts, and gives its first chunk."""
        for _ in range(_LONGEST_DELAY):
            if (chunks := self.wait(1))[0].text_token == BOUNDARY:
                return chunks
        raise TimeoutError("the injection never started")

    def say(self, *texts: str, words: int) -> list[Chunk]:
        """Injects the texts, and hears them out."""
        for text in texts:
            self.stream.inject(text)
        return self.wait_for_injection() + self.wait(words * SLOT_FRAMES + _WATCHED)

    def finish(self, expected: list[int], speech: list[Chunk], next_turn: Samples) -> Outcome:
        read_back = Reply.of(self.hear(next_turn))
        self._line.put(None)
        self.stream.close()
        return Outcome(expected, Reply.of(speech).audio, read_back)

    def _pieces(self) -> Iterator[Samples]:
        while (audio := self._line.get()) is not None:
            yield audio


def at_the_start(call: SteeredCall, trial: Trial) -> Outcome:
    speech = call.say(trial.text, words=len(trial.digits))
    return call.finish(trial.digits, speech, trial.next_turn[0])


def in_a_pause(call: SteeredCall, trial: Trial) -> Outcome:
    call.hear(trial.turn[0])
    return at_the_start(call, trial)


def after_a_mute(call: SteeredCall, trial: Trial) -> Outcome:
    _hear_muted(call, trial)
    return at_the_start(call, trial)


def in_place_of_the_read_back(call: SteeredCall, trial: Trial) -> Outcome:
    call.hear_turn(trial.turn, trial.reaction)
    return at_the_start(call, trial)


def one_after_another(call: SteeredCall, trial: Trial) -> Outcome:
    texts = [" ".join(trial.text.split()[n : n + 2]) for n in range(0, len(trial.digits), 2)]
    speech = call.say(*texts, words=len(trial.digits) + len(texts))
    return call.finish(trial.digits, speech, trial.next_turn[0])


def as_numerals_among_other_words(call: SteeredCall, trial: Trial) -> Outcome:
    numerals = "".join(map(str, trial.digits))
    speech = call.say(f"Order {numerals}, ninety Euros.", words=len(trial.digits) + 4)
    return call.finish(trial.digits, speech, trial.next_turn[0])


def while_the_caller_talks(call: SteeredCall, trial: Trial) -> Outcome:
    """What the caller says after the injection is read back, so that stretch is not judged."""
    call.stream.inject(trial.text)
    chunks = call.wait_for_injection() + call.hear_turn(trial.turn, 1)
    chunks += call.wait(int(reply_seconds(max(len(trial.digits), len(trial.turn[1]))) * FRAME_RATE))
    speech = chunks[: len(trial.digits) * SLOT_FRAMES + 1]
    return call.finish(trial.digits, speech, trial.next_turn[0])


def cancelled_by_the_caller(call: SteeredCall, trial: Trial) -> Outcome:
    """The turn that must be read back is the very one that interrupts."""
    (audio, said), injection = trial.next_turn, call.stream.inject(" ".join([trial.text] * 9))
    cancel = int(said[0].start) + trial.reaction
    speech = call.wait_for_injection() + call.wait(len(trial.digits) * SLOT_FRAMES // 2)
    speech += call.hear(audio[: cancel * FRAME_SAMPLES])
    injection.cancel()
    speech += call.hear(audio[cancel * FRAME_SAMPLES :][: SLOT_FRAMES * FRAME_SAMPLES])
    expected = (trial.digits * 9)[: len(Reply.of(speech).digits)]
    return call.finish(expected, speech, audio[(cancel + SLOT_FRAMES) * FRAME_SAMPLES :])


def a_mute_alone(call: SteeredCall, trial: Trial) -> Outcome:
    _hear_muted(call, trial)
    return call.finish([], call.wait(_WATCHED), trial.next_turn[0])


def _hear_muted(call: SteeredCall, trial: Trial) -> None:
    call.stream.mute(True)
    call.hear_turn(trial.turn, trial.reaction)
    call.stream.mute(False)


Scenario: TypeAlias = Callable[[SteeredCall, Trial], Outcome]
SCENARIOS: list[Scenario] = [
    at_the_start,
    in_a_pause,
    after_a_mute,
    in_place_of_the_read_back,
    one_after_another,
    as_numerals_among_other_words,
    while_the_caller_talks,
    cancelled_by_the_caller,
    a_mute_alone,
]
