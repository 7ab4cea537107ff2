"""The least time that a frame could take on this machine: by its memory, or by its arithmetic."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch

from antiphon.frames import FRAME_SAMPLES
from antiphon.options import Precision
from antiphon_codec.network import stacks
from antiphon_lm.backbone import layout as lm_layout
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi import layout as codec_layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels.linear import pack_linear
from peers.timing import Job

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Machine:
    bandwidth: float  # bytes a second
    rates: dict[str, float]  # operations a second, by precision

    @classmethod
    def measure(cls) -> Self:
        """The best that any kernel here reaches, on data far larger than the caches."""
        weight, data = torch.ones(1 << 16, 4096, dtype=torch.bfloat16), torch.ones(1 << 28)
        layers = [pack_linear(weight, None, Placement(_CPU, "int8")) for _ in range(4)]
        row = torch.ones(1, 4096)
        reads: list[Callable[[], object]] = [data.sum, lambda: [f(row) for f in layers]]
        x, rates = torch.randn(512, 2048), dict[str, float]()
        for precision in ("float32", "bfloat16", "int16", "int8"):
            kernel = pack_linear(torch.randn(2048, 2048), None, Placement(_CPU, precision))
            rates[precision] = 2 * x.numel() * 2048 / _best_seconds(partial(kernel, x))
        rates["int4"] = rates["int16"]  # both multiply 16-bit inputs
        return cls(data.nbytes / min(map(_best_seconds, reads)), rates)

    def __str__(self) -> str:
        rates = ", ".join(f"{rate / 1e9:.0f} in {name}" for name, rate in self.rates.items())
        return f"This machine reads {self.bandwidth / 1e9:.0f} GB/s, and does GOP/s: {rates}"

    def seconds(self, size: float, operations: float, precision: str) -> float:
        return max(size / self.bandwidth, operations / self.rates[precision])


def _best_seconds(work: Callable[[], object]) -> float:
    best = math.inf
    for _ in range(10):
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def floor_milliseconds(machine: Machine, job: Job, precision: Precision | None) -> float:
    """The stages run one after another, so their floors add up. No precision means Mimi alone."""
    manifest = Manifest.open(str(job.model))
    mimi, lm = MimiConfig.of(manifest), LmConfig.of(manifest)
    seconds = _codec_seconds(machine, job, mimi, "encoder", lm.heard_codebooks)
    if lm.spoken_codebooks:
        seconds += _codec_seconds(machine, job, mimi, "decoder", 0)
    if precision:
        placement, shapes = Placement(_CPU, precision), lm_layout.tensor_shapes(lm)
        weights = sum(math.prod(shapes[name]) for name in lm_layout.matrix_names(lm))
        filled = 1 if job.full_window else min(1, job.frames / 2 / lm.context)
        cache = job.streams * filled * lm.attention.slot_bytes(placement)
        size = weights * placement.bytes_per_weight + cache
        seconds += machine.seconds(size, 2 * weights * job.streams, precision)
    return 1000 * seconds


def _codec_seconds(
    machine: Machine, job: Job, config: MimiConfig, side: str, searched: int
) -> float:
    stages = getattr(codec_layout, f"{side}_stages")(config)
    steps = FRAME_SAMPLES if side == "encoder" else config.steps_per_frame
    layers = config.layers * config.dim * (4 * config.dim + 2 * config.feedforward)
    codebooks = searched * config.codebook_size * config.codebook_dim
    weights, products = layers, layers * config.steps_per_frame
    for convolution in codec_layout.convolutions(stages):
        size = convolution.inputs * convolution.outputs * convolution.kernel
        after = (
            steps * convolution.stride if convolution.transposed else steps // convolution.stride
        )
        weights, products, steps = weights + size, products + size * min(steps, after), after
    filled = min(1, job.frames / 2 * config.steps_per_frame / config.context)
    default: Precision = "float32" if side == "encoder" else "int16"
    placement = Placement(_CPU, default if job.codec_precision == "auto" else job.codec_precision)
    cache = job.streams * filled * stacks.attention_shape(config).slot_bytes(placement)
    total = placement.bytes_per_weight * weights + cache
    search = machine.seconds(codebooks, 2 * codebooks * job.streams, "int8")
    return machine.seconds(total, 2 * products * job.streams, placement.precision) + search
