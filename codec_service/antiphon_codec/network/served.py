"""What the codec service does alike for both kinds of Mimi."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from antiphon.v1.codec_pb2 import CodecConfig
from antiphon_codec.network.budget import codec_needs
from antiphon_runtime.checkpoint.layouts import count_parameters
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint, find_mimi
from antiphon_runtime.devices.placement import LARGEST_TINY_MODEL, Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.serving.frame_streams import FrameHandler, serve_frames
from antiphon_runtime.serving.served_model import Pools, Rpc, ServedModel
from antiphon_runtime.settings import Settings


class ServedCodec(ServedModel):
    """A codec whose checkpoint the LM's family finds, with the function `find`."""

    service = "codec"

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        find: Callable[[Settings], CodecCheckpoint] = find_mimi,
    ) -> None:
        super().__init__(settings, device)
        self.checkpoint = found = find(settings)
        self.name, self.parameters = found.name, count_parameters(found.shapes)
        # `auto` encodes in float32, because rounding changes the codes.
        self.placement = Placement.choose(device, settings.precision, parameters=0)
        self.needs = codec_needs(found, self.placement)

    @property
    def decoder_placement(self) -> Placement:
        """The decoder makes no codes, so `auto` gives it int16 where that is worth while."""
        is_narrowed = self.settings.precision == "auto" and self.parameters > LARGEST_TINY_MODEL
        if is_narrowed and self.placement.runs_cpu_kernels and native.matmul_lanes():
            return replace(self.placement, precision="int16")
        return self.placement

    def describe_checkpoint(self) -> CodecCheckpoint:
        return self.checkpoint

    def rpcs(self, pools: Pools) -> Mapping[str, Rpc]:
        return {
            "Encode": partial(serve_frames, make_handler=partial(self.open_encode, pools)),
            "Decode": partial(serve_frames, make_handler=partial(self.open_decode, pools)),
        }

    @abstractmethod
    def open_encode(self, pools: Pools, config: CodecConfig) -> FrameHandler[Any, Any]: ...

    @abstractmethod
    def open_decode(self, pools: Pools, config: CodecConfig) -> FrameHandler[Any, Any]: ...
