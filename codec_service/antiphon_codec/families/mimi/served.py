"""Mimi, as the codec service runs it."""

from typing import Any

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1.codec_pb2 import CodecConfig, CodecServiceGetInfoResponse
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_codec.families.mimi.model import Mimi
from antiphon_codec.handlers import FromAudio, ToAudio
from antiphon_codec.network.served import ServedCodec
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.frame_streams import parse_codes
from antiphon_runtime.serving.served_model import Engines, Pools


class ServedMimi(ServedCodec):
    def load(self, allowance: Allowance) -> None:
        with open_weights(self.checkpoint.open_tensors(), self.placement) as weights:
            self.mimi = Mimi(
                self.checkpoint.encoder, weights, weights.placed(self.decoder_placement)
            )
        self._identity = self.checkpoint.identify_codec()

    def warm_up(self, slots: int) -> Engines:
        return {
            "encode": EncoderEngine(self.mimi, slots),
            "decode": DecoderEngine(self.mimi, slots),
        }

    def describe(self) -> CodecServiceGetInfoResponse:
        return CodecServiceGetInfoResponse(
            codec=self._identity,
            max_codebooks=self.mimi.config.codebooks,
            default_codebooks=self.checkpoint.codebooks,
        )

    def open_encode(self, pools: Pools, config: CodecConfig) -> "_Encoding":
        history = self.mimi.encoder.receptive_field
        return _Encoding(pools["encode"], history, config, self._codebooks(config))

    def open_decode(self, pools: Pools, config: CodecConfig) -> "_Decoding":
        return _Decoding(pools["decode"], self.mimi, config, self._codebooks(config))

    def _codebooks(self, config: CodecConfig) -> int:
        if config.latents:
            raise InvalidInput(f"{self.name} is a codec of codes, and has no latents")
        if not config.HasField("codebooks"):
            return self.checkpoint.codebooks
        most = self.mimi.config.codebooks
        if not 1 <= config.codebooks <= most:
            raise InvalidInput(f"codebooks must be from 1 to {most}, not {config.codebooks}")
        return config.codebooks


class _Encoding(FromAudio[Codes]):
    def respond(self, index: int, answer: Codes | None) -> CodeFrame:
        return CodeFrame(index=index, codes=None if answer is None else answer.tolist())


class _Decoding(ToAudio[list[int]]):
    def __init__(
        self, pool: SlotPool[Any, Any, Any], mimi: Mimi, config: CodecConfig, codebooks: int
    ) -> None:
        super().__init__(pool, mimi.decoder.receptive_field, config, codebooks)
        self._codebooks = codebooks
        self._codebook_size = mimi.config.codebook_size

    def parse(self, frame: CodeFrame) -> list[int]:
        return parse_codes(frame.codes, frame.index, self._codebooks, self._codebook_size)
