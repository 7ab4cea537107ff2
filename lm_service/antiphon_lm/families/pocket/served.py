"""Pocket TTS's LM, as the LM service runs it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch

from antiphon.v1 import lm_pb2, speech_pb2
from antiphon_lm.families.pocket.checkpoint.detection import LM
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_lm.families.pocket.config import TtsConfig
from antiphon_lm.families.pocket.engine import TtsEngine
from antiphon_lm.families.pocket.model import TtsModel
from antiphon_lm.families.pocket.preprocessing import TextPreprocessor
from antiphon_lm.families.pocket.speak import SpeakRpc
from antiphon_lm.families.pocket.voices import Voices
from antiphon_lm.spoken_text.preview import PreviewRpc
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.fingerprint import Fingerprinted
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.languages import Language
from antiphon_runtime.serving.served_model import Engines, Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings


class ServedPocketLm(ServedModel):
    service, converts_to = "lm", "gguf"

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        Language.parse(settings.language or "")  # a wrong one fails now, and not in every call
        self._checkpoint = Checkpoint.open(settings.model, settings.overrides)
        self._config = config = TtsConfig.of(self._checkpoint)
        self._voice_cache_bytes = int(settings.prompt_cache * 1e9)
        self.name, self.parameters = self._checkpoint.name, count_parameters(config.shapes())
        self.placement = Placement.choose(device, settings.precision, self.parameters)
        self.needs = config.needs(self.placement, self._voice_cache_bytes)

    def describe_checkpoint(self) -> CheckpointFacts:
        checkpoint = self._checkpoint
        tensors = partial(checkpoint.half, LM, self._config.shapes())
        return CheckpointFacts("pocket-tts", checkpoint.source, checkpoint.weights, tensors)

    def load(self, allowance: Allowance) -> None:
        checkpoint, config = self._checkpoint, self._config
        tensors = Fingerprinted(checkpoint.half(LM, config.shapes()))
        tokenizer = checkpoint.tokenizer_file().fetch()
        self._preprocessor = TextPreprocessor(
            config.variant, tokenizer, config.vocabulary, self.settings.language
        )
        with open_weights(tensors, self.placement) as weights:
            self.model = TtsModel(config, weights)
        self._codec, self._fingerprint = checkpoint.codec_identity(), tensors.fingerprint
        self._voices = Voices(self.model, checkpoint.voice_files, self._voice_cache_bytes)

    def warm_up(self, slots: int) -> Engines:
        return {"speak": TtsEngine(self.model, slots)}

    def describe(self) -> lm_pb2.LmServiceGetInfoResponse:
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_TEXT_TO_SPEECH,
            codec=self._codec,
            fingerprint=self._fingerprint,
            default_sampling=lm_pb2.Sampling(temperature=self._config.variant.temperature),
            speech=speech_pb2.Speech(
                variant=self._config.variant.name,
                voices=self._voices.names,
                default_voice=self._voices.default,
                voice_space=self.model.voice_space,
                max_voice_bytes=self._voices.max_file_bytes,
            ),
        )

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        return {
            "Speak": SpeakRpc(pools["speak"], self._preprocessor, self._voices),
            "PreviewSpeech": PreviewRpc(self._preprocessor.preview),
        }

    def remark(self) -> str:
        unknown = "its language is unknown, so numbers stay digits (see --language)"
        return "" if self._preprocessor.language else unknown

    def convert(self, folder: Path) -> None:
        from antiphon_lm.families.pocket.gguf_export import write_gguf  # `gguf` is slow to import

        write_gguf(self._checkpoint, folder, self.settings.precision)
