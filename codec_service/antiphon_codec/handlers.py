"""The frame handlers that every codec's `Encode` and `Decode` streams build on."""

from typing import Any

from antiphon.frames import Samples, to_wire
from antiphon.v1.codec_pb2 import CodecConfig
from antiphon.v1.common_pb2 import AudioFrame
from antiphon_codec.network.stacks import MAX_STEP_FRAMES
from antiphon_runtime.scheduling.engine import Answer, Frame, Replay
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.frame_streams import FrameHandler, parse_audio


class CodecHandler(FrameHandler[Frame, Answer]):
    """The handler of an `Encode` or a `Decode` stream.

    `reach` is the receptive field in frames, and so the history that resuming needs.
    """

    def __init__(
        self, pool: SlotPool[Any, Any, Any], reach: int, config: CodecConfig, options: object = None
    ) -> None:
        self.pool, self.options, self.max_history = pool, options, reach
        self.is_followed = not config.encodes_only
        self.replay = Replay(
            config.resume.history_frames,
            run=lambda slot, frames: pool.engine.step([slot], [frames]),
            chunk_size=lambda alone: MAX_STEP_FRAMES // (1 if alone else 2),
        )


class FromAudio(CodecHandler[Samples, Answer]):
    """The base of `Encode` handlers, whose input is audio."""

    takes_audio = True

    def parse(self, frame: AudioFrame) -> Samples:
        return parse_audio(frame)


class ToAudio(CodecHandler[Frame, Samples]):
    """The base of `Decode` handlers, whose output is audio."""

    is_played = gives_audio = True

    def respond(self, index: int, answer: Samples | None) -> AudioFrame:
        pcm = None if answer is None else to_wire(answer)
        return AudioFrame(index=index, pcm=pcm)
