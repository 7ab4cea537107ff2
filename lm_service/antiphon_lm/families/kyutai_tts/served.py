"""Kyutai TTS, as the LM service runs it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

import torch

from antiphon.v1 import lm_pb2, speech_pb2
from antiphon_lm import digits
from antiphon_lm.families.kyutai_tts import budget
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.engine import KyutaiEngine
from antiphon_lm.families.kyutai_tts.layout import open_tensors, tensor_shapes
from antiphon_lm.families.kyutai_tts.model import KyutaiModel
from antiphon_lm.families.kyutai_tts.preview import load_previewer
from antiphon_lm.families.kyutai_tts.speak import SpeakRpc
from antiphon_lm.families.kyutai_tts.voices import NamedVoices, max_file_bytes, voice_space
from antiphon_lm.spoken_text.preview import PreviewRpc
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.fingerprint import Fingerprinted
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.serving.served_model import Engines, Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings


class ServedKyutaiTts(ServedModel):
    service = "lm"

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self._manifest = manifest = Manifest.open(settings.model, settings.overrides)
        self.config = config = KyutaiConfig.parse(manifest.config, manifest.config_source)
        self.name = manifest.repository.name
        self.parameters = count_parameters(tensor_shapes(config))
        self.placement = Placement.choose(device, settings.precision, self.parameters)
        self._voice_cache_bytes = int(settings.prompt_cache * 1e9)
        self.needs = budget.device_needs(config, self.placement, self._voice_cache_bytes)
        # The blocks for embeddings are all allocated at the start.
        self.cache_bytes = 0 if config.voice_dim else self._voice_cache_bytes

    def describe_checkpoint(self) -> CheckpointFacts:
        manifest = self._manifest
        tensors = partial(open_tensors, manifest, self.config)
        return CheckpointFacts(manifest.kind, manifest.config_source, manifest.lm_file, tensors)

    def load(self, allowance: Allowance) -> None:
        manifest, config = self._manifest, self.config
        self.vocabulary = Vocabulary(manifest.tokenizer_file.fetch(), config.lm.text_vocabulary, ())
        self.voices = NamedVoices(config, manifest.repository) if config.voice_dim else None
        tensors = Fingerprinted(open_tensors(manifest, config))
        with open_weights(tensors, self.placement) as weights:
            self.model = KyutaiModel(config, weights)
        self._codec = identify_mimi(manifest, config.lm.codebook_size)
        self._fingerprint = tensors.fingerprint

    def warm_up(self, slots: int) -> Engines:
        return {"speak": KyutaiEngine(self.model, slots, cache_bytes=self._voice_cache_bytes)}

    def describe(self) -> lm_pb2.LmServiceGetInfoResponse:
        config, voices = self.config, self.voices
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_TEXT_TO_SPEECH,
            codec=self._codec,
            fingerprint=self._fingerprint,
            context_frames=config.lm.context,
            default_sampling=lm_pb2.Sampling(
                **asdict(config.lm.sampling), guidance=config.usual_guidance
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
        speak = SpeakRpc(pools["speak"], self.config, self.vocabulary, self.voices, self.settings)
        return {"Speak": speak, "PreviewSpeech": PreviewRpc(load_previewer(self.settings))}

    def remark(self) -> str:
        return digits.REMARK * self.config.lm.knows_only_digits
