"""Where a model runs, and in which number format."""

import logging
import os
from dataclasses import dataclass
from typing import Self

import torch

from antiphon.errors import StartupError
from antiphon.options import Precision
from antiphon_runtime.devices import unusable_cards
from antiphon_runtime.devices.nvidia import nvidia_cards

# The largest model that `auto` runs in float32: about what two CPU cores can read in 80 ms.
_LARGEST_EXACT_MODEL = 250_000_000  # parameters
LARGEST_TINY_MODEL = 5_000_000  # parameters

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """A device and a precision, with `auto` resolved.

    The precision is that of the matrices and the attention cache. The residual stream that passes
    between layers is always float32.
    """

    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, device: str | torch.device, precision: Precision, parameters: int = 0) -> Self:
        """Resolves `auto`: float32 for a small model, and otherwise the fastest precision."""
        chosen = choose_device(device) if isinstance(device, str) else device
        exact = cls(chosen, "float32")
        if precision == "bfloat16" and not exact.has_bfloat16:
            raise StartupError(
                f"{torch.cuda.get_device_name(chosen)} has no bfloat16, which needs compute "
                "capability 8.0; choose float32, or for the LM, int8 or int4"
            )
        if precision == "int16" and chosen.type != "cpu":
            raise StartupError("int16 runs only on a CPU; on a GPU, choose float32 or bfloat16")
        if precision != "auto":
            return cls(chosen, precision)
        if parameters <= _LARGEST_EXACT_MODEL:
            return exact
        return cls(chosen, "bfloat16" if chosen.type != "cpu" and exact.has_bfloat16 else "int8")

    def __str__(self) -> str:
        return f"{self.precision} on {self.device}"

    @property
    def runs_triton(self) -> bool:
        return self.device.type == "cuda"

    @property
    def runs_cpu_kernels(self) -> bool:
        """Whether the C kernels and oneDNN may run. On `mps`, neither they nor Triton's do."""
        return self.device.type == "cpu" and not self.runs_triton

    @property
    def float64_device(self) -> torch.device:
        """Where to compute in float64, which Apple's GPUs lack."""
        return torch.device("cpu") if self.device.type == "mps" else self.device

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device supports bfloat16. NVIDIA cards before Ampere do not.

        When memory is estimated for a GPU that this machine lacks, it is assumed to be a newer one.
        """
        if self.device.type != "cuda" or not torch.cuda.is_available():
            return True
        return torch.cuda.get_device_capability(self.device) >= (8, 0)

    @property
    def operand_dtype(self) -> torch.dtype:
        """The type of the inputs to a GPU's matrix products."""
        is_rounded = self.precision != "float32" and self.has_bfloat16
        return torch.bfloat16 if is_rounded else torch.float32

    @property
    def product_dtype(self) -> torch.dtype:
        """The type of the results of a GPU's matrix products."""
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    @property
    def cache_dtype(self) -> torch.dtype:
        return torch.int8 if self.quantized_bits else self.table_dtype

    @property
    def quantized_bits(self) -> int | None:
        return {"int8": 8, "int4": 4}.get(self.precision)

    @property
    def table_dtype(self) -> torch.dtype:
        if self.precision == "float32":
            return torch.float32
        return torch.bfloat16 if self.has_bfloat16 else torch.float16

    @property
    def bytes_per_weight(self) -> float:
        """Of a matrix, with its scales."""
        return {"float32": 4, "int8": 33 / 32, "int4": 20 / 32}.get(self.precision, 2)

    @property
    def bytes_per_head_weight(self) -> float:
        """Of an output head, which is rounded less."""
        return {"int8": 53 / 32, "int4": 33 / 32}.get(self.precision, self.bytes_per_weight)


def fit_threads(parameters: int) -> None:
    """Runs a tiny model on one thread, as sharing out its operations costs more than it saves."""
    if parameters <= LARGEST_TINY_MODEL and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)


def choose_device(name: str) -> torch.device:
    """`auto` is the first NVIDIA GPU, and the CPU only if there is no card, usable or not."""
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        return _apple_gpu()
    kind, _, number = ("cuda" if name == "auto" else name).partition(":")
    if kind != "cuda" or (number and not number.isdecimal()):
        raise StartupError(f"unknown device {name!r}; choose auto, cpu, cuda, cuda:N or mps")
    index, count = int(number or 0), torch.cuda.device_count() if unusable_cards.has_cuda() else 0
    if not count and index < len(cards := nvidia_cards()):
        raise unusable_cards.explain_unseen(cards[index])
    if not count and name == "auto":
        return torch.device("cpu")
    if index >= count:
        raise StartupError(f"there is no device {name}: torch sees {count} GPUs. Try --device cpu")
    unusable_cards.check_architecture(device := torch.device("cuda", index))
    torch.cuda.set_device(index)  # streams and graphs belong to the current device
    return device


def _apple_gpu() -> torch.device:
    if torch.backends.mps.is_available():
        return torch.device("mps", 0)
    is_built = torch.backends.mps.is_built()
    cause = "it needs Apple silicon and macOS 14" if is_built else "torch was built without it"
    raise StartupError(f"there is no device mps: {cause}. Try --device cpu")


def device_to_describe(name: str) -> torch.device:
    """As `choose_device`, but the GPU may be one that this machine lacks or torch cannot use."""
    try:
        return torch.device("cuda") if name == "cuda" else choose_device(name)
    except unusable_cards.UnusableCard as error:
        log.warning("%s", error)
        return torch.device("cuda")
