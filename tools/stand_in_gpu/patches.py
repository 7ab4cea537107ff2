"""Puts a stand-in card in the place of `torch.cuda` and of Triton's launcher."""

import contextlib
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from triton.runtime.jit import JITFunction

from antiphon_runtime.checkpoint.layouts import Shapes
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import hadamard, trials
from stand_in_gpu.card import Card
from stand_in_gpu.modes import FollowRules, RenameDevice


@contextlib.contextmanager
def installed(card: Card) -> Iterator[Card]:
    """For the length of the block, in this thread and in those that it starts."""
    run = threading.Thread.run

    def run_on_card(thread: threading.Thread) -> None:
        with RenameDevice(card), FollowRules(card):
            run(thread)

    def launch(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
        _launch(card, kernel, dict(zip(kernel.arg_names, arguments, strict=False)) | options)

    with (
        mock.patch.multiple(torch.cuda, **_cuda_functions(card)),
        mock.patch.object(threading.Thread, "run", run_on_card),
        mock.patch.object(JITFunction, "run", launch),
        _trusting_kernels(),
        RenameDevice(card),
        FollowRules(card),
    ):
        yield card


def hollow_weights(shapes: Shapes, placement: Placement) -> Weights:
    """Weights of any size that take no memory on the host."""
    return Weights(
        lambda name: torch.ones((), dtype=torch.bfloat16).expand(shapes[name]), placement
    )


def forget_kernels() -> None:
    """Clears the cached choices of kernel, as each holds only for one device."""
    hadamard._matrix.cache_clear()
    ours = [module for name, module in sys.modules.items() if name.startswith("antiphon_")]
    for module in filter(None, ours):  # one whose import is blocked is None
        for name, function in vars(module).items():
            if name.startswith("best_") and hasattr(function, "cache_clear"):
                function.cache_clear()


@contextlib.contextmanager
def _trusting_kernels() -> Iterator[None]:
    """With no data, a kernel cannot be compared with its reference, so it need only run."""

    def only_run(run: Callable[[], object], *_: float) -> None:
        run()

    forget_kernels()
    try:
        with mock.patch.object(trials, "find_failure", only_run):
            yield
    finally:
        forget_kernels()


def _cuda_functions(card: Card) -> dict[str, Any]:
    stream = SimpleNamespace(wait_stream=lambda _: None)

    class Pool:
        """Graphs' working memory, which is freed with the last of them."""

        def __init__(self) -> None:
            self.name = object()
            weakref.finalize(self, card.drop_pool, self.name)

    class Graph:
        pool: Pool

        def replay(self) -> None:
            card.replays += 1

    @contextlib.contextmanager
    def capture(graph: Graph, pool: Pool | None = None, **_: object) -> Iterator[None]:
        if gc.isenabled():
            raise RuntimeError("the collector could free device memory in the middle of a capture")
        graph.pool = pool or Pool()
        card.captures += 1
        card.capturing = graph.pool.name
        try:
            yield
        finally:
            card.capturing = None

    def reset_peak(*_: object) -> None:
        card.peak_bytes = card.reserved_bytes

    return {
        "is_available": lambda: True,
        "is_bf16_supported": lambda *_, **__: card.capability >= (8, 0),
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda _: None,
        "get_device_capability": lambda *_: card.capability,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_120"],
        "get_device_name": lambda *_: "stand-in",
        "get_device_properties": lambda *_: SimpleNamespace(
            name="stand-in",
            major=card.capability[0],
            minor=card.capability[1],
            total_memory=card.total_bytes,
            multi_processor_count=132,
        ),
        "mem_get_info": lambda *_: (card.free_bytes(), card.total_bytes),
        "memory_reserved": lambda *_: card.reserved_bytes,
        "max_memory_reserved": lambda *_: card.peak_bytes,
        "reset_peak_memory_stats": reset_peak,
        "empty_cache": card.free_bytes,
        "synchronize": lambda *_: card.check_may_wait("a wait for the device"),
        "Stream": lambda *_: stream,
        "current_stream": lambda *_: stream,
        "stream": lambda _: contextlib.nullcontext(),
        "graph_pool_handle": Pool,
        "CUDAGraph": Graph,
        "graph": capture,
    }


def _launch(card: Card, kernel: Any, arguments: dict[str, Any]) -> None:
    tensors = [value for value in arguments.values() if isinstance(value, Tensor)]
    if any(tensor.is_cpu for tensor in tensors):
        raise RuntimeError(f"the Triton kernel {kernel.__name__} was given a tensor on the host")
    parameters = {parameter.name: parameter for parameter in kernel.params}
    variant = (kernel.__name__, *(_variant(parameters.get(n), v) for n, v in arguments.items()))
    if variant not in card.compilations:
        card.check_may_wait("a kernel's compilation")
    card.compilations.add(variant)
    card.shapes.add((kernel.__name__, *(tuple(tensor.shape) for tensor in tensors)))
    card.operations[kernel.__name__] += 1


def _variant(parameter: Any, value: Any) -> object:
    """What of an argument makes Triton compile a kernel anew."""
    if parameter is None or parameter.is_constexpr:
        return repr(value)
    if isinstance(value, Tensor):
        is_aligned = value.storage_offset() * value.itemsize % 16 == 0
        return value.dtype, is_aligned and not parameter.do_not_specialize
    if type(value) is int and not parameter.do_not_specialize:
        return value == 1, value % 16 == 0, value >= 1 << 31
    return type(value)
