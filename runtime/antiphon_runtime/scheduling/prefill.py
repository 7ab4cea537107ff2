"""How a known sequence, such as a prompt or a replay, is cut into steps of many positions."""

import torch


def chunk_size(device: torch.device, alone: bool) -> int:
    """How many positions of a prefill to run in one go.

    A chunk takes about as long as a live step, since one may have to wait for it. If the slot is
    `alone`, nobody waits, so chunks are longer.
    """
    return (256 if device.type == "cuda" else 16) * (4 if alone else 1)


def step_length(device: torch.device, positions: int) -> int:
    """How many of the positions the next step takes.

    On a GPU it is a power of two, so that warm-up can compile the kernels for every length.
    """
    return 1 << positions.bit_length() - 1 if device.type == "cuda" else positions


def warm_up_lengths(device: torch.device, longest: int) -> list[int]:
    """Every length that `step_length` can give on a GPU, longest first. A CPU compiles nothing."""
    powers = range(longest.bit_length()) if device.type == "cuda" else ()
    return [1 << power for power in reversed(powers)]


def finish(device: torch.device) -> None:
    """Waits for the device, so that a chunk's time and any fault count against its own stream."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()
