"""Each kind of stream's translation between its messages and its engine."""

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, MAX_AMPLITUDE, WIRE_SAMPLE, Codes, Samples
from antiphon.v1.common_pb2 import AudioFrame, CodeFrame
from antiphon_runtime.batcher import Answer, Frame, Seat
from antiphon_runtime.streams import Call, parse_codes


class FromAudio(Call[Samples, Answer]):
    def __init__(self, seat: Seat[Samples, Answer]) -> None:
        self.seat = seat

    def parse(self, frame: AudioFrame) -> Samples:
        pcm, size = frame.pcm, FRAME_SAMPLES * WIRE_SAMPLE.itemsize
        if len(pcm) != size:
            raise InvalidInput(
                f"frame {frame.index} has {len(pcm)} bytes; send {size}, which is "
                f"{FRAME_SAMPLES} float32 samples"
            )
        samples = np.frombuffer(pcm, dtype=WIRE_SAMPLE)
        peak = np.abs(samples).max()
        if not np.isfinite(peak):
            raise InvalidInput(f"frame {frame.index} has NaN or infinite samples")
        if peak > MAX_AMPLITUDE:
            raise InvalidInput(f"frame {frame.index} reaches {peak:g}; scale samples to -1 to 1")
        return samples


class ToAudio(Call[Frame, Samples]):
    def respond(self, index: int, answer: Samples) -> AudioFrame:
        return AudioFrame(index=index, pcm=answer.astype(WIRE_SAMPLE, copy=False).tobytes())


class EncodeCall(FromAudio[Codes]):
    def respond(self, index: int, answer: Codes) -> CodeFrame:
        return CodeFrame(index=index, codes=answer.tolist())


class DecodeCall(ToAudio[Codes]):
    def __init__(self, seat: Seat[Codes, Samples], codebooks: int, codebook_size: int) -> None:
        self.seat = seat
        self._codebooks = codebooks
        self._codebook_size = codebook_size

    def parse(self, frame: CodeFrame) -> Codes:
        return parse_codes(frame, self._codebooks, self._codebook_size)
