"""What the batcher asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

Options = TypeVar("Options")
Frame = TypeVar("Frame")
Answer = TypeVar("Answer")

# Work that a slot needs before its first frame, such as a prompt's prefill. Each call runs one
# short chunk, and returns whether that was the last. The argument says whether the slot is alone
# (no other stream is being stepped), in which case a longer chunk delays nobody.
Preparation: TypeAlias = Callable[[bool], bool]


class Engine(ABC, Generic[Options, Frame, Answer]):
    """A model with the state of its slots. Only the batcher's thread calls it."""

    slots: int
    bulk_frames: int  # the limit on a step's total frames, when it takes several from each slot
    window_frames: float  # after which a stream's steps get no slower

    @abstractmethod
    def reset(self, slot: int, options: Options) -> Preparation | None:
        """Readies a slot for a new stream, leaving nothing of the last one."""

    @abstractmethod
    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[Frame]]
    ) -> Sequence[Sequence[Answer]]:
        """Runs `frames[row]` in `slots[row]`, and returns an answer for each frame.

        The slots are in ascending order. Every row has the same number of frames, a power of two.
        """

    @abstractmethod
    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        """Readies the slots, with empty or full windows, and gives a known good step for them."""

    def self_test(self, slot: int) -> None:
        """Raises if the device fails a known good step."""
        self.rehearse([slot], is_full=False)()


@dataclass(frozen=True)
class TwoSlots(Generic[Options]):
    """The options of a stream whose state fills two slots. Steps name only the first."""

    given_second: Callable[[int], Options]


@dataclass(frozen=True)
class Replay:
    """How to run a resumed stream's history, which rebuilds its state and gives no output."""

    frames: int  # how many of the stream's first frames are history
    run: Callable[[int, Sequence[Any]], object]  # takes the slot, and 1, 2, 4, ... frames
    chunk_size: Callable[[bool], int]  # the most frames at a time, given whether the slot is alone
