"""Tries each tuned kernel against its reference at start-up, and says why a slower one runs."""

import functools
import logging
import pkgutil
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from antiphon_runtime.devices.placement import Placement

K = TypeVar("K")
Trial: TypeAlias = Callable[[K], Tensor]  # runs a kernel on inputs that never change

log = logging.getLogger(__name__)


def triton_or_reference(name: str, reference: K, placement: Placement, trial: Trial[K]) -> K:
    """The Triton kernel `name` if this is a GPU and it passes `trial`, and otherwise its reference.

    `name` is `module:attribute`, within `kernels.gpu`.
    """
    if not placement.runs_triton:
        return reference

    def load() -> K:
        kernel: K = pkgutil.resolve_name(f"{__package__}.gpu.{name}")
        return kernel

    tolerance = 1e-4 if placement.precision == "float32" else 0.05
    failure = find_failure(lambda: (trial(load()), trial(reference)), tolerance, tolerance)
    return load() if accept(f"Triton's {name}", placement, failure) else reference


def find_failure(run: Callable[[], tuple[Tensor, Tensor]], rtol: float, atol: float) -> str | None:
    """Why a kernel's result is not its reference's, or None if it is."""
    try:
        result, expected = (tensor.cpu() for tensor in run())
    except Exception as error:  # a compiler or a driver can raise anything
        return f"{type(error).__name__}: {error}"
    # Not `torch.testing.assert_close`, whose imports would add a second to every start.
    found, wanted = (f"{tensor.dtype} {list(tensor.shape)}" for tensor in (result, expected))
    if found != wanted:
        return f"it gives {found}, and its reference {wanted}"
    is_exact = not expected.is_floating_point()
    agrees = result == expected if is_exact else torch.isclose(result, expected, rtol, atol)
    wrong = int((~agrees).sum())
    return f"{wrong} of {agrees.numel()} values are not close to its reference's" if wrong else None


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
