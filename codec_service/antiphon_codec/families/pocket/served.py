"""Pocket TTS's codec, as the codec service runs it."""

from typing import Any

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import Latent, peak_of
from antiphon.v1.codec_pb2 import CodecConfig, CodecServiceGetInfoResponse
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_codec.families.pocket.engines import LatentDecoder, LatentFrame, VoiceEncoder
from antiphon_codec.families.pocket.model import LatentMimi
from antiphon_codec.handlers import FromAudio, ToAudio
from antiphon_codec.network.served import ServedCodec
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.served_model import Engines, Pools

_LARGEST_LATENT = 1e6


class ServedPocketCodec(ServedCodec):
    def load(self, allowance: Allowance) -> None:
        with open_weights(self.checkpoint.open_tensors(), self.placement) as weights:
            self.mimi = LatentMimi(self.checkpoint, weights, weights.placed(self.decoder_placement))
        self._identity = self.checkpoint.identify_codec()

    def warm_up(self, slots: int) -> Engines:
        engines: dict[str, Any] = {"decode": LatentDecoder(self.mimi, slots)}
        if self.mimi.encoder:
            engines["encode"] = VoiceEncoder(self.mimi.encoder, slots)
        return engines

    def describe(self) -> CodecServiceGetInfoResponse:
        return CodecServiceGetInfoResponse(codec=self._identity, latent_size=self.mimi.latent_size)

    def open_encode(self, pools: Pools, config: CodecConfig) -> "_Encoding":
        self._check(config)
        if self.mimi.encoder is None:
            raise InvalidInput(
                f"{self.name} has no encoder, so it cannot clone a voice; use a predefined voice, "
                "or accept the terms of kyutai/pocket-tts on the hub and set HF_TOKEN"
            )
        return _Encoding(pools["encode"], self.mimi.encoder.receptive_field, config)

    def open_decode(self, pools: Pools, config: CodecConfig) -> "_Decoding":
        self._check(config)
        return _Decoding(pools["decode"], self.mimi, config)

    def _check(self, config: CodecConfig) -> None:
        if config.HasField("codebooks") or not config.latents:
            raise InvalidInput(f"{self.name} is Pocket TTS's codec, which has latents and no codes")


class _Encoding(FromAudio[Latent]):
    def respond(self, index: int, answer: Latent | None) -> CodeFrame:
        return CodeFrame(index=index, latent=None if answer is None else answer.tolist())


class _Decoding(ToAudio[LatentFrame]):
    def __init__(
        self, pool: SlotPool[Any, Any, Any], mimi: LatentMimi, config: CodecConfig
    ) -> None:
        super().__init__(pool, mimi.decoder.receptive_field, config)
        self._size = mimi.latent_size

    def parse(self, frame: CodeFrame) -> LatentFrame:
        latent = np.array(frame.latent, dtype=np.float32)
        if len(latent) != self._size or not peak_of(latent) <= _LARGEST_LATENT:
            raise InvalidInput(
                f"frame {frame.index} must have a latent of {self._size} finite floats, within "
                f"{_LARGEST_LATENT:g}"
            )
        return LatentFrame(latent, frame.starts_piece)
