"""Moshi and its relatives, as the LM service runs them."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from functools import partial

import torch

from antiphon.frames import frames_covering
from antiphon.v1 import lm_pb2
from antiphon_lm import digits
from antiphon_lm.families.moshi import budget
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.checkpoint.layout import tensor_shapes
from antiphon_lm.families.moshi.checkpoint.stored_voices import load_voices
from antiphon_lm.families.moshi.checkpoint.tensors import open_tensors
from antiphon_lm.families.moshi.engine import LmEngine
from antiphon_lm.families.moshi.generate import GenerateContext, GenerateHandler
from antiphon_lm.families.moshi.network.model import LanguageModel
from antiphon_lm.families.moshi.network.temporal import Offload
from antiphon_lm.families.moshi.pacing import pace
from antiphon_lm.families.moshi.personas import Personas
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.fingerprint import Fingerprinted
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory import available_bytes
from antiphon_runtime.devices.memory_plan import Allowance, Needs
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.serving.frame_streams import serve_frames
from antiphon_runtime.serving.served_model import Engines, Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings


class ServedMoshi(ServedModel):
    service, can_offload = "lm", True

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self._manifest = Manifest.open(settings.model, settings.overrides)
        self.config = config = LmConfig.of(self._manifest)
        self.name = self._manifest.repository.name
        self.parameters = count_parameters(tensor_shapes(config))
        self.placement = Placement.choose(device, settings.precision, self.parameters)
        self.cache_bytes = int(settings.prompt_cache * 1e9) if config.kind.takes_persona else 0
        self._buffers = budget.step_needs(config, self.placement) + Needs(self.cache_bytes, 0)
        self.needs = budget.device_needs(config, self.placement, 0) + self._buffers

    def describe_checkpoint(self) -> CheckpointFacts:
        manifest = self._manifest
        tensors = partial(open_tensors, manifest, self.config)
        return CheckpointFacts(manifest.kind, manifest.config_source, manifest.lm_file, tensors)

    def load(self, allowance: Allowance) -> None:
        manifest, config = self._manifest, self.config
        offload = self.plan_offload(allowance) if allowance.offloads else None
        tokenizer, padding = manifest.tokenizer_file.fetch(), astuple(config.special_tokens)
        self.vocabulary = Vocabulary(tokenizer, config.text_vocabulary, padding)
        self.personas = None
        if config.kind.takes_persona:
            voices = load_voices(manifest.repository, config)
            self.personas = Personas(config, self.vocabulary, voices)
        tensors = Fingerprinted(open_tensors(manifest, config))
        with open_weights(tensors, self.placement) as weights:
            self.model = LanguageModel(config, weights, offload)
        self.codec = identify_mimi(manifest, config.codebook_size)
        self._fingerprint = tensors.fingerprint

    def plan_offload(self, allowance: Allowance) -> Offload:
        """Chooses the layers that stay on the host, and takes them out of `needs`."""
        config, slots = self.config, allowance.slots
        host = Placement.choose("cpu", self.settings.precision, self.parameters)
        reserved = self._buffers.total(slots)
        layers = budget.layers_to_offload(config, self.placement, reserved, slots, allowance.bytes)
        self.needs = budget.device_needs(config, self.placement, 0, layers) + self._buffers
        self.needs.check(slots, allowance.bytes)
        budget.layer_needs(config, host, layers).check(slots, available_bytes(host.device))
        return Offload(layers, host)

    def warm_up(self, slots: int) -> Engines:
        full_window = self.settings.full_window
        engine = LmEngine(
            self.model, slots, prompt_cache_bytes=self.cache_bytes, full_window=full_window
        )
        return {"generate": engine}

    def describe(self) -> lm_pb2.LmServiceGetInfoResponse:
        config = self.config
        info = lm_pb2.LmServiceGetInfoResponse(
            codec=self.codec,
            fingerprint=self._fingerprint,
            input_codebooks=config.heard_codebooks,
            output_codebooks=config.spoken_codebooks,
            context_frames=config.context,
            default_sampling=lm_pb2.Sampling(
                **asdict(config.sampling), guidance=1 if config.has_guidance else None
            ),
            pause_heads=config.pause_heads,
            personas=self.personas.describe() if self.personas else None,
            output_delay=max(config.delays),
            padding_token=config.special_tokens.padding,
        )
        info.MergeFrom(config.kind.describe(config.special_tokens))
        return info

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        config = self.config
        # Each layer looks a window further back, so more history than this changes nothing.
        reach = config.temporal.layers * config.context + max(config.delays) + 2
        history = max(config.context, min(reach, frames_covering(self.settings.history)))
        context = GenerateContext(
            self.name, config, self.vocabulary, self.personas, pools["generate"], history
        )
        generate = partial(serve_frames, make_handler=partial(GenerateHandler, context))
        return {
            "Generate": generate,
            **({"PaceText": self._pace_text} if config.kind.speaks else {}),
        }

    def remark(self) -> str:
        if self.model.offload:
            return budget.describe_cost(self.config, self.model.offload)
        return digits.REMARK * self.config.knows_only_digits

    async def _pace_text(self, request: lm_pb2.PaceTextRequest) -> lm_pb2.PaceTextResponse:
        config = self.config
        tokens = pace(request.text, self.vocabulary, config.special_tokens, config.min_word_frames)
        return lm_pb2.PaceTextResponse(tokens=tokens)


def load_lm(settings: Settings) -> ServedMoshi:
    return ServedMoshi.load_alone(settings)
