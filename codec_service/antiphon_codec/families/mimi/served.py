"""Mimi, as the codec service runs it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1.codec_pb2 import CodecConfig, CodecServiceGetInfoResponse
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_codec.families.mimi.model import Mimi, weight_bytes
from antiphon_codec.handlers import FromAudio, ToAudio
from antiphon_codec.network.budget import codec_needs, codec_placement
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.layout import tensor_shapes
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi, open_tensors
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.frame_streams import parse_codes, serve_frames
from antiphon_runtime.serving.served_model import Engines, Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings


class ServedMimi(ServedModel):
    service = "codec"

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self._manifest = Manifest.open(settings.model, settings.overrides)
        self.config = config = MimiConfig.of(self._manifest)
        self.name = self._manifest.repository.name
        self.parameters = count_parameters(tensor_shapes(config))
        self.placement = placement = codec_placement(settings, device)
        self.needs = codec_needs(config, config, weight_bytes(config, placement), placement)

    def describe_checkpoint(self) -> CheckpointFacts:
        manifest = self._manifest
        tensors = partial(open_tensors, manifest, self.config)
        identify = partial(identify_mimi, manifest, self.config.codebook_size)
        return CheckpointFacts(
            manifest.kind, manifest.config_source, manifest.mimi_file, tensors, identify
        )

    def load(self, allowance: Allowance) -> None:
        manifest, config = self._manifest, self.config
        with open_weights(open_tensors(manifest, config), self.placement) as weights:
            self.mimi = Mimi(config, weights)
        self.identity = identify_mimi(manifest, config.codebook_size)
        self.default_codebooks = min(manifest.codebooks, config.codebooks)

    def warm_up(self, slots: int) -> Engines:
        return {
            "encode": EncoderEngine(self.mimi, slots),
            "decode": DecoderEngine(self.mimi, slots),
        }

    def describe(self) -> CodecServiceGetInfoResponse:
        return CodecServiceGetInfoResponse(
            codec=self.identity,
            max_codebooks=self.config.codebooks,
            default_codebooks=self.default_codebooks,
        )

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        def encode(config: CodecConfig) -> _Encoding:
            return _Encoding(
                pools["encode"], self.mimi.encoder.receptive_field, config, self._codebooks(config)
            )

        def decode(config: CodecConfig) -> _Decoding:
            return _Decoding(pools["decode"], self.mimi, config, self._codebooks(config))

        return {
            "Encode": partial(serve_frames, make_handler=encode),
            "Decode": partial(serve_frames, make_handler=decode),
        }

    def _codebooks(self, config: CodecConfig) -> int:
        if config.latents:
            raise InvalidInput(f"{self.name} is a codec of codes, and has no latents")
        if not config.HasField("codebooks"):
            return self.default_codebooks
        most = self.config.codebooks
        if not 1 <= config.codebooks <= most:
            raise InvalidInput(f"codebooks must be from 1 to {most}, not {config.codebooks}")
        return config.codebooks


class _Encoding(FromAudio[Codes]):
    def respond(self, index: int, answer: Codes | None) -> CodeFrame:
        return CodeFrame(index=index, codes=None if answer is None else answer.tolist())


class _Decoding(ToAudio[Codes]):
    def __init__(
        self, pool: SlotPool[Any, Any, Any], mimi: Mimi, config: CodecConfig, codebooks: int
    ) -> None:
        super().__init__(pool, mimi.decoder.receptive_field, config, codebooks)
        self._codebooks = codebooks
        self._codebook_size = mimi.config.codebook_size

    def parse(self, frame: CodeFrame) -> Codes:
        return parse_codes(frame.codes, frame.index, self._codebooks, self._codebook_size)


def load_codec(settings: Settings) -> ServedMimi:
    return ServedMimi.load_alone(settings)
