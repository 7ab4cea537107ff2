"""Kyutai TTS, as the LM service runs it."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from antiphon.v1 import lm_pb2, speech_pb2
from antiphon_lm.backbone.served import ServedBackbone
from antiphon_lm.families.kyutai_tts.budget import KyutaiBudget
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.engine import KyutaiEngine
from antiphon_lm.families.kyutai_tts.model import KyutaiModel
from antiphon_lm.families.kyutai_tts.options import parse_options
from antiphon_lm.families.kyutai_tts.preview import load_previewer
from antiphon_lm.families.kyutai_tts.speak import SpeakRpc
from antiphon_lm.families.kyutai_tts.text import ScriptWriter, TurnReader
from antiphon_lm.families.kyutai_tts.timeline import History, Timeline
from antiphon_lm.families.kyutai_tts.voices import NamedVoices, max_file_bytes, voice_space
from antiphon_lm.spoken_text.preview import PreviewRpc
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.scheduling.stepper import PlainStepper
from antiphon_runtime.serving.served_model import Engines, Observer, Pools, Rpc


class ServedKyutaiTts(ServedBackbone[KyutaiConfig]):
    verified_on = "text"

    def read_config(self) -> KyutaiConfig:
        return KyutaiConfig.parse(self.manifest.config, self.manifest.config_source)

    def make_budget(self, prompt_cache_bytes: int) -> KyutaiBudget:
        if not self.config.voice_dim:  # the blocks for embeddings are all allocated at the start
            self.cache_bytes = prompt_cache_bytes
        return KyutaiBudget(self.config, self.placement, prompt_cache_bytes)

    def load(self, allowance: Allowance) -> None:
        super().load(allowance)
        config = self.config
        self.voices = NamedVoices(config, self.manifest.repository) if config.voice_dim else None
        self.model = self.load_network(KyutaiModel)

    def warm_up(self, slots: int) -> Engines:
        return {"speak": KyutaiEngine(self.model, slots, cache_bytes=self.budget.cache_bytes)}

    def describe(self) -> lm_pb2.LmServiceGetInfoResponse:
        config, voices = self.config, self.voices
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_TEXT_TO_SPEECH,
            codec=self.codec,
            fingerprint=self.fingerprint,
            context_frames=config.context,
            default_sampling=lm_pb2.Sampling(
                **asdict(config.sampling), guidance=config.usual_guidance
            ),
            speech=speech_pb2.Speech(
                variant="kyutai-tts",
                voices=voices.names if voices else [],
                default_voice=voices.default if voices else "",
                voice_space=voice_space(config),
                max_voice_bytes=max_file_bytes(config),
                codebooks=config.codebooks,
                cannot_clone=bool(voices),
                speaks_dialogue=bool(voices),
                times_words=True,
            ),
        )

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        preview = PreviewRpc(load_previewer(self.settings))
        return {"Speak": SpeakRpc(self, pools["speak"]), "PreviewSpeech": preview}

    def run_observed(self, text: str, observe: Observer) -> None:
        """Speaks the text with the default voice and options."""
        config, request = self.config, speech_pb2.SpeakConfig()
        voices = [self.voices.read(self.voices.default)] if self.voices else []
        writer = ScriptWriter(self.vocabulary, len(voices), config.knows_only_digits)
        for line in TurnReader(request, None).read(text, is_last=True):
            writer.add(line)
        writer.finish()
        nothing = np.zeros((0, config.codebooks), np.int64)
        timeline = Timeline(config, writer.script, nothing, History(0, nothing, ()), seed=0)
        engine = KyutaiEngine(self.model, 1, PlainStepper)
        self.model.samplers.observe = observe
        with engine.voice_blocks.reserve(voices) as blocks:
            options = replace(parse_options(request, config), blocks=blocks)
            for prepare in (engine.reset(0, options), engine.begin(0, timeline, nothing)):
                while prepare and not prepare(True):
                    pass
            while not timeline.is_over:
                engine.step([0], [[None]])
