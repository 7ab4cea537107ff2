"""The gRPC face of the codec."""

import grpc
import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, MAX_AMPLITUDE, SAMPLE_RATE, WIRE_SAMPLE, Codes, Samples
from antiphon.v1 import codec_pb2, codec_pb2_grpc
from antiphon.v1.common_pb2 import AudioFrame, CodeFrame
from antiphon_codec.engines import Decoder, Encoder
from antiphon_codec.loading import load_codec
from antiphon_runtime.batcher import Batcher, Seat
from antiphon_runtime.server import Service
from antiphon_runtime.streams import Call, Context, describe_slots, parse_codes, serve_stream


class CodecService(Service):
    descriptor = codec_pb2.DESCRIPTOR.services_by_name["CodecService"]

    def register(self, server: grpc.aio.Server) -> None:
        codec_pb2_grpc.add_CodecServiceServicer_to_server(self, server)

    def load(self, batcher: Batcher) -> None:
        self._codec = codec = load_codec(self.settings)
        self._encoders = batcher.add(Encoder(codec.mimi, codec.slots))
        self._decoders = batcher.add(Decoder(codec.mimi, codec.slots))

    def summary(self) -> str:
        return f"{self._codec.name}, {self._codec.mimi.placement}, {self._codec.slots} slots"

    async def GetInfo(self, _: object, __: Context) -> codec_pb2.CodecServiceGetInfoResponse:
        codec = self._codec
        return codec_pb2.CodecServiceGetInfoResponse(
            model=codec.name,
            codec=codec.identity,
            sample_rate=SAMPLE_RATE,
            frame_samples=FRAME_SAMPLES,
            max_codebooks=codec.mimi.config.codebooks,
            default_codebooks=codec.default_codebooks,
            precision=codec.mimi.placement.precision,
            device=str(codec.mimi.placement.device),
            encode_slots=describe_slots(self._encoders),
            decode_slots=describe_slots(self._decoders),
        )

    async def Encode(self, _: object, context: Context) -> None:
        def open_call(config: codec_pb2.CodecConfig) -> _EncodeCall:
            return _EncodeCall(self._encoders.take(self._codebooks(config)))

        await serve_stream(context, codec_pb2.EncodeResponse, open_call, self.settings.idle_timeout)

    async def Decode(self, _: object, context: Context) -> None:
        def open_call(config: codec_pb2.CodecConfig) -> _DecodeCall:
            codebooks, size = self._codebooks(config), self._codec.identity.codebook_size
            return _DecodeCall(self._decoders.take(codebooks), codebooks, size)

        await serve_stream(context, codec_pb2.DecodeResponse, open_call, self.settings.idle_timeout)

    def _codebooks(self, config: codec_pb2.CodecConfig) -> int:
        if not config.HasField("codebooks"):
            return self._codec.default_codebooks
        most = self._codec.mimi.config.codebooks
        if not 1 <= config.codebooks <= most:
            raise InvalidInput(f"codebooks must be from 1 to {most}, not {config.codebooks}")
        return config.codebooks


class _EncodeCall(Call[Samples, Codes]):
    def __init__(self, seat: Seat[Samples, Codes]) -> None:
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

    def respond(self, index: int, answer: Codes) -> CodeFrame:
        return CodeFrame(index=index, codes=answer.tolist())


class _DecodeCall(Call[Codes, Samples]):
    def __init__(self, seat: Seat[Codes, Samples], codebooks: int, codebook_size: int) -> None:
        self.seat = seat
        self._codebooks = codebooks
        self._codebook_size = codebook_size

    def parse(self, frame: CodeFrame) -> Codes:
        return parse_codes(frame, self._codebooks, self._codebook_size)

    def respond(self, index: int, answer: Samples) -> AudioFrame:
        return AudioFrame(index=index, pcm=answer.astype(WIRE_SAMPLE, copy=False).tobytes())
