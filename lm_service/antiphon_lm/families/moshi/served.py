"""Moshi and its relatives, as the LM service runs them."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

import numpy as np

from antiphon.frames import Codes
from antiphon.v1 import lm_pb2
from antiphon_lm.backbone.budget import Budget
from antiphon_lm.backbone.served import ServedBackbone
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.checkpoint.stored_voices import load_voices
from antiphon_lm.families.moshi.delays import NO_TOKEN
from antiphon_lm.families.moshi.engine import Input, LmEngine, SlotOptions
from antiphon_lm.families.moshi.generate import GenerateHandler
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_lm.families.moshi.pacing import pace
from antiphon_lm.families.moshi.personas import Personas
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.stepper import PlainStepper
from antiphon_runtime.serving.frame_streams import serve_frames
from antiphon_runtime.serving.served_model import Engines, Observer, Pools, Rpc


class ServedMoshi(ServedBackbone[LmConfig]):
    verified_on = "audio"

    def read_config(self) -> LmConfig:
        return LmConfig.of(self.manifest)

    def make_budget(self, prompt_cache_bytes: int) -> Budget:
        self.cache_bytes = prompt_cache_bytes if self.config.kind.takes_persona else 0
        return Budget(self.config, self.placement, self.cache_bytes)

    def load(self, allowance: Allowance) -> None:
        super().load(allowance)
        self.personas = None
        if self.config.kind.takes_persona:
            voices = load_voices(self.manifest.repository, self.config)
            self.personas = Personas(self.config, self.vocabulary, voices)
        self.model = self.load_network(LanguageModel)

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
            fingerprint=self.fingerprint,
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
        handler = partial(GenerateHandler, self, pools["generate"])
        rpcs: dict[str, Rpc] = {"Generate": partial(serve_frames, make_handler=handler)}
        return rpcs | ({"PaceText": self._pace_text} if self.config.kind.speaks else {})

    def run_observed(self, heard: Codes, observe: Observer) -> None:
        config, engine = self.config, LmEngine(self.model, 1, PlainStepper)
        engine.reset(0, SlotOptions(config.sampling, seed=0))
        self.model.samplers.observe = observe
        unforced = np.full(1 + config.spoken_codebooks, NO_TOKEN)
        for codes in [heard[0], *heard]:  # the first step only primes the model
            engine.step([0], [[Input(codes[: config.heard_codebooks], unforced)]])

    async def _pace_text(self, request: lm_pb2.PaceTextRequest) -> lm_pb2.PaceTextResponse:
        config = self.config
        tokens = pace(request.text, self.vocabulary, config.special_tokens, config.min_word_frames)
        return lm_pb2.PaceTextResponse(tokens=tokens)
