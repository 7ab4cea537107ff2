"""Pocket TTS's codec, as the codec service runs it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from antiphon.errors import InvalidInput
from antiphon.frames import Latent
from antiphon.v1.codec_pb2 import CodecConfig, CodecServiceGetInfoResponse
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_codec.families.pocket.engines import LatentDecoder, LatentFrame, VoiceEncoder
from antiphon_codec.families.pocket.model import LatentConfig, LatentMimi
from antiphon_codec.handlers import FromAudio, ToAudio
from antiphon_codec.network.budget import codec_placement
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.pocket_tts.files import CODEC, PocketCheckpoint
from antiphon_runtime.checkpoint.pocket_tts.published import GATED
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.frame_streams import serve_frames
from antiphon_runtime.serving.served_model import Engines, Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings

_LARGEST_LATENT = 1e6


class ServedPocketCodec(ServedModel):
    service = "codec"

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self._checkpoint = PocketCheckpoint.open(settings.model, settings.overrides)
        self._config = config = LatentConfig.of(self._checkpoint)
        self.name, self.parameters = self._checkpoint.name, count_parameters(config.shapes())
        self.placement = codec_placement(settings, device)
        self.needs = config.needs(self.placement)

    def describe_checkpoint(self) -> CheckpointFacts:
        return self._checkpoint.facts(CODEC, self._config.shapes())

    def load(self, allowance: Allowance) -> None:
        tensors = self._checkpoint.half(CODEC, self._config.shapes())
        with open_weights(tensors, self.placement) as weights:
            self.mimi = LatentMimi(self._config, weights)
        self._identity = self._checkpoint.codec_identity()

    def warm_up(self, slots: int) -> Engines:
        engines: dict[str, Any] = {"decode": LatentDecoder(self.mimi, slots)}
        if self.mimi.encoder:
            engines["encode"] = VoiceEncoder(self.mimi.encoder, slots, self.placement.device)
        return engines

    def describe(self) -> CodecServiceGetInfoResponse:
        return CodecServiceGetInfoResponse(
            codec=self._identity, latent_size=self._config.latent_size
        )

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        def encode(config: CodecConfig) -> _VoiceEncoding:
            self._check(config)
            if self.mimi.encoder is None:
                raise InvalidInput(
                    f"{self.name} has no encoder, so it cannot clone a voice; use a predefined "
                    f"voice, or accept the terms of {GATED} on the hub and set HF_TOKEN"
                )
            return _VoiceEncoding(pools["encode"], self.mimi.encoder.receptive_field, config)

        def decode(config: CodecConfig) -> _LatentDecoding:
            self._check(config)
            return _LatentDecoding(pools["decode"], self.mimi, config)

        return {
            "Encode": partial(serve_frames, make_handler=encode),
            "Decode": partial(serve_frames, make_handler=decode),
        }

    def _check(self, config: CodecConfig) -> None:
        if config.HasField("codebooks") or not config.latents:
            raise InvalidInput(f"{self.name} is Pocket TTS's codec, which has latents and no codes")


class _VoiceEncoding(FromAudio[Latent]):
    def respond(self, index: int, answer: Latent | None) -> CodeFrame:
        return CodeFrame(index=index, latent=None if answer is None else answer.tolist())


class _LatentDecoding(ToAudio[LatentFrame]):
    def __init__(
        self, pool: SlotPool[Any, Any, Any], mimi: LatentMimi, config: CodecConfig
    ) -> None:
        super().__init__(pool, mimi.decoder.receptive_field, config)
        self._size = mimi.config.latent_size

    def parse(self, frame: CodeFrame) -> LatentFrame:
        latent = np.array(frame.latent, dtype=np.float32)
        if len(latent) != self._size or not np.abs(latent).max() <= _LARGEST_LATENT:
            raise InvalidInput(
                f"frame {frame.index} must have a latent of {self._size} finite floats, within "
                f"{_LARGEST_LATENT:g}"
            )
        return LatentFrame(latent, frame.starts_piece)
