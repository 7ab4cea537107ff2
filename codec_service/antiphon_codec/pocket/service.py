"""The gRPC face of the latent codec."""

import grpc
import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_SAMPLES, SAMPLE_RATE, Latent, Samples
from antiphon.v1 import codec_pb2, codec_pb2_grpc
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_codec.calls import FromAudio, ToAudio
from antiphon_codec.loading import MEMORY_SHARE, choose_placement
from antiphon_codec.pocket.engines import LatentDecoder, Spoken, VoiceEncoder
from antiphon_codec.pocket.model import LatentConfig, LatentMimi
from antiphon_runtime.batcher import Batcher, Seat
from antiphon_runtime.checkpoint.pocket import CODEC, GATED, PocketCheckpoint
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.memory import available_bytes
from antiphon_runtime.server import Service
from antiphon_runtime.streams import Context, describe_slots, serve_stream

_LARGEST_LATENT = 1e6


class LatentCodecService(Service):
    descriptor = codec_pb2.DESCRIPTOR.services_by_name["CodecService"]

    def register(self, server: grpc.aio.Server) -> None:
        codec_pb2_grpc.add_CodecServiceServicer_to_server(self, server)

    def load(self, batcher: Batcher) -> None:
        checkpoint = PocketCheckpoint.open(self.settings.model, self.settings.overrides)
        config, placement = LatentConfig.of(checkpoint), choose_placement(self.settings)
        available = available_bytes(placement.device)
        slots = config.needs(placement).count_slots(self.settings.slots, available, MEMORY_SHARE)
        with open_weights(checkpoint.half(CODEC, config.shapes()), placement) as weights:
            self._mimi = mimi = LatentMimi(config, weights)
        self._name, self._identity = checkpoint.name, checkpoint.codec_identity()
        self._decoders = batcher.add(LatentDecoder(mimi, slots))
        self._encoders = None
        if mimi.encoder:
            self._encoders = batcher.add(VoiceEncoder(mimi.encoder, slots, placement.device))

    def summary(self) -> str:
        return f"{self._name}, {self._mimi.placement}, {self._decoders.total} slots"

    async def GetInfo(self, _: object, __: Context) -> codec_pb2.CodecServiceGetInfoResponse:
        return codec_pb2.CodecServiceGetInfoResponse(
            model=self._name,
            codec=self._identity,
            sample_rate=SAMPLE_RATE,
            frame_samples=FRAME_SAMPLES,
            precision=self._mimi.placement.precision,
            device=str(self._mimi.placement.device),
            encode_slots=describe_slots(self._encoders) if self._encoders else None,
            decode_slots=describe_slots(self._decoders),
            latent_size=self._mimi.config.latent_size,
        )

    async def Encode(self, _: object, context: Context) -> None:
        def open_call(config: codec_pb2.CodecConfig) -> _EncodeCall:
            self._check(config)
            if self._encoders is None:
                raise InvalidInput(
                    f"{self._name} has no encoder, so it cannot clone a voice; use a predefined "
                    f"voice, or accept the terms of {GATED} on the hub and set HF_TOKEN"
                )
            return _EncodeCall(self._encoders.take(None))

        await serve_stream(context, codec_pb2.EncodeResponse, open_call, self.settings.idle_timeout)

    async def Decode(self, _: object, context: Context) -> None:
        def open_call(config: codec_pb2.CodecConfig) -> _DecodeCall:
            self._check(config)
            return _DecodeCall(self._decoders.take(None), self._mimi.config.latent_size)

        await serve_stream(context, codec_pb2.DecodeResponse, open_call, self.settings.idle_timeout)

    def _check(self, config: codec_pb2.CodecConfig) -> None:
        if config.HasField("codebooks") or not config.latents:
            raise InvalidInput(
                f"{self._name} is Pocket TTS's codec, which has latents and no codes"
            )


class _EncodeCall(FromAudio[Latent]):
    def respond(self, index: int, answer: Latent) -> CodeFrame:
        return CodeFrame(index=index, latent=answer.tolist())


class _DecodeCall(ToAudio[Spoken]):
    def __init__(self, seat: Seat[Spoken, Samples], size: int) -> None:
        self.seat = seat
        self._size = size

    def parse(self, frame: CodeFrame) -> Spoken:
        latent = np.array(frame.latent, dtype=np.float32)
        if len(latent) != self._size or not np.abs(latent).max() <= _LARGEST_LATENT:
            raise InvalidInput(
                f"frame {frame.index} must have a latent of {self._size} finite floats, within "
                f"{_LARGEST_LATENT:g}"
            )
        return Spoken(latent, frame.starts_piece)
