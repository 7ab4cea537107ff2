"""Strict reading of a weights file, one tensor at a time."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from tqdm import tqdm

from antiphon.errors import StartupError
from antiphon_runtime.kernels.linear import Linear, pack_linear
from antiphon_runtime.placement import Placement

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_FLOAT_TYPES = ("F32", "BF16", "F16")


def count_parameters(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


class Weights:
    """A model's tensors under a name prefix, and where they are to go."""

    def __init__(
        self, read: Callable[[str], Tensor], placement: Placement, prefix: str = ""
    ) -> None:
        self.placement = placement
        self._read = read
        self._prefix = prefix

    def under(self, name: str) -> "Weights":
        return Weights(self._read, self.placement, f"{self._prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        """A tensor as it is stored, on the host."""
        return self._read(self._prefix + name)

    def exact(self, name: str) -> Tensor:
        """A tensor as float32, on the device."""
        return self[name].to(self.placement.device, torch.float32)

    def linear(self, name: str) -> Linear:
        return self.pack(self[name])

    def pack(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        return pack_linear(weight, bias, self.placement)


@contextlib.contextmanager
def open_weights(
    path: Path, shapes: Shapes, shapes_source: str, placement: Placement
) -> Iterator[Weights]:
    """Opens a file that must hold exactly the given tensors, and shows the reading's progress."""
    try:
        # Not mapped: the pages of a mapping would count toward memory beside the packed copies.
        file = safe_open(path, framework="pt", backend="pread")
    except (OSError, SafetensorError) as error:
        raise StartupError(
            f"{path} is truncated or is not a safetensors file ({error}); download it again"
        ) from error

    with file:
        names = file.keys()
        if problems := _compare({name: file.get_slice(name) for name in names}, shapes):
            more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
            raise StartupError(
                f"{path} does not match its configuration ({shapes_source}): "
                f"{'; '.join(problems[:3])}{more}. Use the config.json that belongs to these "
                "weights, which must be in Kyutai's PyTorch layout"
            )

        def read(name: str) -> Tensor:
            tensor: Tensor = file.get_tensor(name)
            if not all(map(math.isfinite, torch.aminmax(tensor))):
                raise StartupError(f"{path} is damaged: {name} holds NaN or infinite values")
            progress.update(tensor.numel())
            return tensor

        with tqdm(
            desc=f"Loading {path.name}",
            total=count_parameters(shapes),
            bar_format="{l_bar}{bar:20}| {elapsed}<{remaining}",
            mininterval=0.2 if sys.stderr.isatty() else 10,  # seconds; a log needs few updates
        ) as progress:
            yield Weights(read, placement)
            progress.update(count_parameters(shapes) - progress.n)  # some only serve training
    if placement.device.type == "cuda":
        torch.cuda.empty_cache()


def _compare(stored: Mapping[str, Any], shapes: Shapes) -> list[str]:
    problems = [f"{name} is missing" for name in shapes if name not in stored]
    for name, tensor in stored.items():
        if name not in shapes:
            problems.append(f"{name} is not expected")
        elif tuple(tensor.get_shape()) != shapes[name]:
            problems.append(f"{name} has shape {tensor.get_shape()}, not {list(shapes[name])}")
        elif tensor.get_dtype() not in _FLOAT_TYPES:
            problems.append(f"{name} is {tensor.get_dtype()}, not a float type")
    return problems
