"""Hands a checkpoint's tensors to a model, one at a time."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor
from tqdm import tqdm

from antiphon_runtime.checkpoint.layouts import Shapes, count_parameters
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.linear import Linear, pack_head, pack_linear

log = logging.getLogger(__name__)


class TensorSource(Protocol):
    """Named tensors that can be read one at a time."""

    @property
    def name(self) -> str: ...

    @property
    def shapes(self) -> Shapes: ...

    def read(self, name: str) -> Tensor: ...


class Weights:
    """A model's tensors under a name prefix, with the device and precision to load them in."""

    def __init__(
        self, read: Callable[[str], Tensor], placement: Placement, prefix: str = ""
    ) -> None:
        self.placement = placement
        self._read = read
        self._prefix = prefix

    def under(self, name: str) -> "Weights":
        return Weights(self._read, self.placement, f"{self._prefix}{name}.")

    def placed(self, placement: Placement) -> "Weights":
        return Weights(self._read, placement, self._prefix)

    def __getitem__(self, name: str) -> Tensor:
        """A tensor as it is stored, on the host."""
        return self._read(self._prefix + name)

    def exact(self, name: str) -> Tensor:
        """A tensor as float32, on the device."""
        return self[name].to(self.placement.device, torch.float32)

    def table(self, name: str) -> Tensor:
        """An embedding table, on the device."""
        return self[name].to(self.placement.device, self.placement.table_dtype)

    def linear(self, name: str) -> Linear:
        return self.pack(self[name])

    def head(self, name: str) -> Linear:
        """A matrix that gives logits."""
        return pack_head(self[name], self.placement)

    def pack(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        return pack_linear(weight, bias, self.placement)


@contextlib.contextmanager
def reading(source: TensorSource, verb: str) -> Iterator[Callable[[str], Tensor]]:
    """The source's `read`, with a progress bar on a terminal."""

    def read(name: str) -> Tensor:
        tensor = source.read(name)
        progress.update(tensor.numel())
        return tensor

    total = count_parameters(source.shapes)
    task = f"{verb} {Path(source.name).name}"
    if not sys.stderr.isatty():
        log.info("%s", task)
    with tqdm(
        desc=task,
        total=total,
        bar_format="{l_bar}{bar:20}| {elapsed}<{remaining}",
        mininterval=0.2,
        disable=not sys.stderr.isatty(),
    ) as progress:
        yield read
        progress.update(total - progress.n)  # some tensors only serve training


@contextlib.contextmanager
def open_weights(source: TensorSource, placement: Placement) -> Iterator[Weights]:
    with reading(source, "Loading") as read:
        yield Weights(read, placement)
    if placement.device.type != "cpu":
        torch.get_device_module(placement.device).empty_cache()
