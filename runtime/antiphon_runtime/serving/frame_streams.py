"""The RPCs in which each numbered frame is answered once, by an engine's slot."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from google.protobuf.message import Message

from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, MAX_AMPLITUDE, WIRE_SAMPLE, Samples, peak_of
from antiphon.v1.common_pb2 import AudioFrame
from antiphon_runtime.scheduling.engine import Answer, Frame, Replay
from antiphon_runtime.scheduling.leases import MAX_UNANSWERED_FRAMES, Lease
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.streams import ServerStream

# The most frames of history that a resumed stream may send. It is more than this server asks
# for, because the stream's previous server may have asked for more.
_LONGEST_HISTORY = 45_000


class FrameHandler(ABC, Generic[Frame, Answer]):
    """Converts one stream's messages to its engine's inputs, and the answers back to messages."""

    pool: SlotPool[Any, Frame, Answer]
    options: object = None  # for the engine
    replay: Replay | None = None
    max_history: int  # frames that the client should keep, to replay if the stream is resumed
    max_frames = math.inf
    is_followed = True  # False for an encoder whose call has no decoder
    is_played = False  # as in `Pace`
    # For usage: which ways audio goes, and the frames that only start or flush the model.
    takes_audio = gives_audio = False
    prefix_frames = flush_frames = 0
    input_end = math.inf  # the index of the frame that says that the audio is over

    def lead_in(self) -> list[Frame]:
        """Frames that the engine takes before the caller's first. Their answers are dropped."""
        return []

    @abstractmethod
    def parse(self, frame: Any) -> Frame:
        """Checks a frame message and returns the engine's input, or raises `InvalidInput`."""

    @abstractmethod
    def respond(self, index: int, answer: Answer | None) -> Message:
        """The frame message for an answer. A frame of history has None, and gets only its index."""


@dataclass(slots=True)
class _Relay:
    """Carries one stream's frames to its slot, and their answers back."""

    stream: ServerStream
    handler: FrameHandler[Any, Any]
    lease: Lease[Any, Any]
    first_index: int
    next_answer: int  # below the first index for the lead-in

    def take(self, frame: Any) -> None:
        self.lease.pace.is_said_to_rush = not self.handler.is_played and frame.is_rushing
        self.lease.put(self.handler.parse(frame))

    def respond(self, row: Sequence[Any]) -> None:
        for answer in row:
            if self.next_answer >= self.first_index:
                self.stream.write_frame(self.handler.respond(self.next_answer, answer))
            self.next_answer += 1


async def serve_frames(
    stream: ServerStream, make_handler: Callable[[Any], FrameHandler[Any, Any]]
) -> None:
    """Runs a stream to its end. `make_handler` is given its configuration, and checks it."""
    config = await stream.read_config()
    handler, resume = make_handler(config), config.resume
    if resume.history_frames > _LONGEST_HISTORY or resume.first_index >= 1 << 31:
        raise InvalidInput(
            f"a stream may resume with at most {_LONGEST_HISTORY:,} frames of history"
        )
    await stream.wait_for_slot(handler.pool)
    lease = stream.lease_slot(handler.pool, handler.options, handler.replay, 0, handler.is_followed)
    lease.pace.is_played = handler.is_played
    stream.next_index = first = resume.first_index
    stream.end_index = handler.max_frames
    lead_in = handler.lead_in()
    relay = _Relay(stream, handler, lease, first, first - len(lead_in))

    counted = min(resume.counted_frames, MAX_UNANSWERED_FRAMES)
    first_new = max(first + resume.history_frames + counted, handler.prefix_frames)
    # The last frames so far may be the flush, until the caller leaves without closing its side.
    flush_frames, is_whole = handler.flush_frames, False

    def usage() -> tuple[int, int]:
        heard = int(min(stream.next_index - flush_frames, handler.input_end)) - first_new
        return heard * handler.takes_audio, (relay.next_answer - first_new) * handler.gives_audio

    async def read() -> None:
        nonlocal is_whole
        if first < handler.max_frames:
            await stream.read_frames(relay.take)
        if stream.next_index < first + resume.history_frames:
            raise InvalidInput("the stream ended before all of its history had come")
        is_whole = True
        lease.finish()

    lease.on_answers, stream.usage = relay.respond, usage
    for frame in lead_in:
        lease.put(frame)
    stream.accept(lease.window, handler.max_history)
    try:
        await stream.run(
            lease.wait_for_end(), read(), waits_for_caller=lambda: lease.waits_for_caller
        )
    finally:
        flush_frames *= is_whole


def parse_codes(codes: Any, index: int, codebooks: int, codebook_size: int) -> list[int]:
    values: list[int] = codes[:]  # thrice as fast as iterating over a message's field
    if len(values) != codebooks:
        raise InvalidInput(
            f"frame {index} has {len(values)} codes, but this stream takes {codebooks} codebooks"
        )
    if min(values) < 0 or max(values) >= codebook_size:
        wrong = next(code for code in values if not 0 <= code < codebook_size)
        raise InvalidInput(
            f"frame {index} has code {wrong}, out of the range 0 to {codebook_size - 1}"
        )
    return values


def parse_audio(frame: AudioFrame) -> Samples:
    pcm, size = frame.pcm, FRAME_SAMPLES * WIRE_SAMPLE.itemsize
    if len(pcm) != size:
        raise InvalidInput(
            f"frame {frame.index} has {len(pcm)} bytes; send {size}, which is "
            f"{FRAME_SAMPLES} float32 samples"
        )
    samples = np.frombuffer(pcm, dtype=WIRE_SAMPLE)
    if not math.isfinite(peak := peak_of(samples)):
        raise InvalidInput(f"frame {frame.index} has NaN or infinite samples")
    if peak > MAX_AMPLITUDE:
        raise InvalidInput(f"frame {frame.index} reaches {peak:g}; scale samples to -1 to 1")
    return samples
