"""What the LM service does alike for every family that is built on the backbone."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import torch

from antiphon.frames import frames_covering
from antiphon_lm import digits
from antiphon_lm.backbone.budget import Budget
from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.export import write_pytorch
from antiphon_lm.backbone.layout import tensor_shapes
from antiphon_lm.backbone.temporal import Offload
from antiphon_lm.backbone.tensors import open_tensors
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.fingerprint import Fingerprinted
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi
from antiphon_runtime.checkpoint.weights import Weights, open_weights
from antiphon_runtime.devices.memory import available_bytes
from antiphon_runtime.devices.memory_plan import Allowance
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.serving.served_model import ServedModel
from antiphon_runtime.settings import Settings

Config = TypeVar("Config", bound=BackboneConfig)
Network = TypeVar("Network")


class ServedBackbone(ServedModel, Generic[Config]):
    service, can_offload, converts_to = "lm", True, "pytorch"

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.manifest = Manifest.open(settings.model, settings.overrides)
        self.config = self.read_config()
        self.name = self.manifest.repository.name
        self.parameters = count_parameters(tensor_shapes(self.config))
        self.placement = Placement.choose(device, settings.precision, self.parameters)
        self.budget = self.make_budget(int(settings.prompt_cache * 1e9))
        self.needs = self.budget.needs()
        self.offload: Offload | None = None

    @abstractmethod
    def read_config(self) -> Config: ...

    @abstractmethod
    def make_budget(self, prompt_cache_bytes: int) -> Budget: ...

    @property
    def max_history(self) -> int:
        """The frames that a call replays in order to resume."""
        config = self.config
        # Each layer looks a window further back, so more history than this changes nothing.
        reach = config.temporal.layers * config.context + max(config.delays) + 2
        return max(config.context, min(reach, frames_covering(self.settings.history)))

    def describe_checkpoint(self) -> CheckpointFacts:
        manifest = self.manifest
        tensors = partial(open_tensors, manifest, self.config)
        return CheckpointFacts(manifest.kind, manifest.config_source, manifest.lm_file, tensors)

    def load(self, allowance: Allowance) -> None:
        manifest, config = self.manifest, self.config
        if allowance.offloads:
            self.plan_offload(allowance)
        tokenizer, padding = manifest.tokenizer_file.fetch(), astuple(config.special_tokens)
        self.vocabulary = Vocabulary(tokenizer, config.text_vocabulary, padding)

    def load_network(self, build: Callable[[Config, Weights, Offload | None], Network]) -> Network:
        """Loads the weights. A family's `load` calls it last, as it may need a long download."""
        tensors = Fingerprinted(open_tensors(self.manifest, self.config))
        with open_weights(tensors, self.placement) as weights:
            network = build(self.config, weights, self.offload)
        self.codec = identify_mimi(self.manifest, self.config.codebook_size)
        self.fingerprint = tensors.fingerprint
        return network

    def plan_offload(self, allowance: Allowance) -> None:
        """Chooses the layers that stay on the host, and takes them out of `needs`."""
        host = Placement.choose("cpu", self.settings.precision, self.parameters)
        layers = self.budget.layers_to_offload(allowance.slots, allowance.bytes)
        self.needs, self.offload = self.budget.needs(layers), Offload(layers, host)
        self.needs.check(allowance.slots, allowance.bytes)
        self.budget.layers(layers, host).check(allowance.slots, available_bytes(host.device))

    def remark(self) -> str:
        if self.offload:
            return self.budget.describe_cost(self.offload)
        return digits.REMARK * self.config.knows_only_digits

    def convert(self, folder: Path) -> None:
        write_pytorch(self.manifest, self.config, folder, self.settings.precision)
