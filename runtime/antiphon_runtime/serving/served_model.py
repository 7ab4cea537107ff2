"""The interface between a service and the model that it runs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from google.protobuf.message import Message
from torch import Tensor

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.devices.memory import available_bytes
from antiphon_runtime.devices.memory_plan import MAX_DEFAULT_MPS_SLOTS, Allowance, Demand, Needs
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.engine import Engine
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.settings import Settings

Engines: TypeAlias = Mapping[str, Engine[Any, Any, Any]]  # by the name of each one's pool
Pools: TypeAlias = Mapping[str, SlotPool[Any, Any, Any]]
# A streaming RPC is called with its `ServerStream`. A unary one maps its request to its response.
Rpc: TypeAlias = Callable[[Any], Awaitable[Any]]
# Sees each draw: its stream (0 is text), logits and tokens. Returns the tokens to use.
Observer: TypeAlias = Callable[[int, Tensor, Tensor], Tensor]


class ServedModel(ABC):
    """A checkpoint's LM or its codec, as a service runs it.

    The service constructs it, plans memory from its `demand`, calls `load` and `warm_up`, and then
    serves its `rpcs`. Constructing it must read no more than is needed to set these attributes.
    """

    service: ClassVar[Literal["codec", "lm"]]
    can_offload: ClassVar[bool] = False  # whether `load` can leave layers on the host
    converts_to: ClassVar[str] = ""  # the `--to` that `convert` writes, if it has one
    verified_on: ClassVar[Literal["audio", "text", ""]] = ""  # what `run_observed` takes

    name: str
    parameters: int
    placement: Placement
    needs: Needs  # on the device
    cache_bytes = 0  # the part of `needs` that fills only as callers come

    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings = settings

    def demand(self) -> Demand:
        settings, free = self.settings, available_bytes(self.placement.device)
        is_mps = self.placement.device.type == "mps"
        if is_mps and settings.cpu_offload:
            raise StartupError("--cpu-offload frees nothing on mps, which shares the CPU's memory")
        limit = settings.memory_limit if self.service == "lm" else None
        fits = self.needs.total(settings.slots or 1) <= min(free, limit or free)
        may_offload = self.can_offload and settings.cpu_offload
        if self.service == "lm" and settings.cpu_offload and not (fits or may_offload):
            raise StartupError(
                f"{self.name} does not fit on {self.placement.device}, and it cannot use "
                "--cpu-offload. Lower --slots or --precision, or give --device cpu"
            )
        demand = Demand(self.service, self.needs, free, settings.slots, limit, may_offload)
        return replace(demand, max_default_slots=MAX_DEFAULT_MPS_SLOTS) if is_mps else demand

    @abstractmethod
    def describe_checkpoint(self) -> CheckpointFacts: ...

    @abstractmethod
    def load(self, allowance: Allowance) -> None:
        """Loads the weights. Cheap checks come first, so that they fail before a long download."""

    @abstractmethod
    def warm_up(self, slots: int) -> Engines:
        """Builds the engines, and runs every shape of step through them once.

        It must keep no reference to them: if they do not fit, it is called again with fewer slots.
        """

    @abstractmethod
    def describe(self) -> Message:
        """The answer to `GetInfo`, to which the service adds the name, placement and slots."""

    @abstractmethod
    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        """The RPCs that it serves, by name. The service refuses the others."""

    def remark(self) -> str:
        """Anything that the operator should be told as the service starts."""
        return ""

    def convert(self, folder: Path) -> None:
        """Writes the checkpoint, which is not loaded, at the settings' precision."""
        raise NotImplementedError

    def run_observed(self, given: Any, observe: Observer) -> None:
        """Runs one call for `antiphon verify`, on a text or on codes [frames, codebooks]."""
        raise NotImplementedError
