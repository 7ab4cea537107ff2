"""Where a model runs, and in which number format."""

import os
from dataclasses import dataclass
from typing import Self

import torch

from antiphon.errors import StartupError
from antiphon.options import Precision

# About what two CPU cores can read in one frame time as float32.
_LARGEST_EXACT_MODEL = 250_000_000  # parameters
_LARGEST_TINY_MODEL = 5_000_000  # parameters


@dataclass(frozen=True)
class Placement:
    """A device and a precision, with `auto` resolved.

    The precision is that of the matrices and the attention cache. What passes between layers is
    always float32.
    """

    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, device: str | torch.device, precision: Precision, parameters: int = 0) -> Self:
        """`auto` is exact for a model with few parameters, and otherwise the fastest precision."""
        chosen = choose_device(device) if isinstance(device, str) else device
        if precision != "auto":
            return cls(chosen, precision)
        if parameters <= _LARGEST_EXACT_MODEL:
            return cls(chosen, "float32")
        return cls(chosen, "bfloat16" if chosen.type == "cuda" else "int8")

    def __str__(self) -> str:
        return f"{self.precision} on {self.device}"

    @property
    def cache_dtype(self) -> torch.dtype:
        return torch.int8 if self.quantized_bits else self.table_dtype

    @property
    def quantized_bits(self) -> int | None:
        return {"int8": 8, "int4": 4}.get(self.precision)

    @property
    def table_dtype(self) -> torch.dtype:
        return torch.float32 if self.precision == "float32" else torch.bfloat16

    @property
    def bytes_per_weight(self) -> float:
        return {"float32": 4, "bfloat16": 2, "int8": 1, "int4": 0.625}[self.precision]


def fit_threads(parameters: int) -> None:
    """A tiny model's operations take less time than it does to share them among threads."""
    if parameters <= _LARGEST_TINY_MODEL and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind != "cuda" or (number and not number.isdecimal()):
        raise StartupError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    index, count = int(number or 0), torch.cuda.device_count()
    if index >= count:
        raise StartupError(f"there is no device {name}: torch sees {count} GPUs. Try --device cpu")
    torch.cuda.set_device(index)  # streams and graphs belong to the current device
    return torch.device("cuda", index)
