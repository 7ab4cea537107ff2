"""Tries each tuned kernel against its plain twin at start-up, and says why a slower one runs."""

import functools
import logging
import pkgutil
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor

from antiphon_runtime.devices.placement import Placement

K = TypeVar("K")
Choice = TypeVar("Choice", bound=Callable[..., Any])
Trial: TypeAlias = Callable[[K], Tensor]  # runs a kernel, or its twin, on the same inputs each time

log = logging.getLogger(__name__)
_cache_clearers: list[Callable[[], None]] = []


def chosen_once(choose: Choice) -> Choice:
    """Caches a choice of kernel until `forget_choices`."""
    cached = functools.cache(choose)
    _cache_clearers.append(cached.cache_clear)
    return cast(Choice, cached)


def forget_choices() -> None:
    """Clears the cached choices. Call it when the device changes, as with the stand-in GPU."""
    for clear in _cache_clearers:
        clear()


def triton_or_twin(name: str, twin: K, placement: Placement, trial: Trial[K]) -> K:
    """The Triton kernel `name` if this is a GPU and it passes `trial`, and otherwise its twin.

    `name` is `module:attribute`, within `kernels.gpu`.
    """
    if not placement.runs_triton:
        return twin

    def load() -> K:
        kernel: K = pkgutil.resolve_name(f"{__package__}.gpu.{name}")
        return kernel

    tolerance = 1e-4 if placement.precision == "float32" else 0.05
    failure = find_failure(lambda: (trial(load()), trial(twin)), tolerance, tolerance)
    return load() if accept(f"Triton's {name}", placement, failure) else twin


def find_failure(run: Callable[[], tuple[Tensor, Tensor]], rtol: float, atol: float) -> str | None:
    """Why a kernel's result is not its twin's, or None if it is. Every trial is judged here."""
    try:
        result, expected = (tensor.cpu() for tensor in run())
    except Exception as error:  # a compiler or a driver can raise anything
        return f"{type(error).__name__}: {error}"
    # Not `torch.testing.assert_close`, whose imports would add a second to every start.
    ours, twins = (f"{tensor.dtype} {list(tensor.shape)}" for tensor in (result, expected))
    if ours != twins:
        return f"it gives {ours}, and its twin {twins}"
    is_exact = not expected.is_floating_point()
    agrees = result == expected if is_exact else torch.isclose(result, expected, rtol, atol)
    wrong = int((~agrees).sum())
    return f"{wrong} of {agrees.numel()} values are not close to its twin's" if wrong else None


def accept(kernel: str, placement: Placement, failure: str | None) -> bool:
    if failure is not None:
        warn_of_fallback(f"{kernel} in {placement}", failure)
    return failure is None


@functools.cache
def warn_of_fallback(kernel: str, reason: str) -> None:
    """Logs that a slower kernel will run, once for each kernel and reason."""
    log.warning("a slower kernel takes the place of %s: %s", kernel, reason)


def noise(placement: Placement, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Normal noise that is the same for the same shape."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(placement.device, dtype)
