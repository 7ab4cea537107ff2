"""How much memory there is, and how to allocate it."""

import ctypes
import gc
import math
import mmap
import platform
from pathlib import Path

import psutil
import torch
from torch import Tensor

from antiphon_runtime.devices.memory_plan import Needs

# An estimate of what the driver takes as a process warms up, for kernels' code and for graphs.
DRIVER_BYTES = 400_000_000
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_CGROUP = Path("/sys/fs/cgroup")
# Limit file, usage file and the prefix of the keys in memory.stat: cgroup v2, then v1.
_CGROUP_LAYOUTS = (
    ("memory.max", "memory.current", ""),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_"),
)


def available_bytes(device: torch.device) -> int:
    """Memory that this process can still take on the device, within its container's limit."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    host = psutil.virtual_memory().available
    if device.type == "mps":  # which shares the host's memory, and may hold only a part of it
        return min(host, torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    container = container_headroom(_CGROUP)
    return host if container is None else min(host, container)


def container_headroom(cgroup: Path) -> int | None:
    """Bytes left under the cgroup's memory limit, or None if it has none."""
    for limit_file, usage_file, prefix in _CGROUP_LAYOUTS:
        try:
            limit = int((cgroup / limit_file).read_text())
            usage = int((cgroup / usage_file).read_text())
            lines = (cgroup / usage_file).with_name("memory.stat").read_text().splitlines()
            sizes = dict(line.split() for line in lines)
            page_cache = (
                int(sizes.get(f"{prefix}{use}_file", 0)) for use in ("active", "inactive")
            )
            return limit - usage + sum(page_cache)
        except (OSError, ValueError):  # another layout, or a limit of "max"
            continue
    return None


def working_needs(device: torch.device, row_bytes: int, bulk_bytes: int) -> Needs:
    """The working memory that a GPU needs beside the weights and the slots.

    `row_bytes` is the size of the temporaries for one row of a step, and `bulk_bytes` for the
    largest chunk of a prompt or a file. On a CPU nothing is counted, because temporaries fit in the
    share of memory that the plan leaves free.
    """
    if device.type == "cpu":
        return Needs(0, 0)
    if device.type == "mps":
        return Needs(bulk_bytes, row_bytes)
    # A row counts twice: in the graphs' memory pool, and in the run before each graph's capture.
    return Needs(DRIVER_BYTES + bulk_bytes, 2 * row_bytes)


def lazy_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros. On the CPU they take memory only once written, so unfilled cache costs nothing."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size == 0:
        return torch.zeros(shape, dtype=dtype, device=device)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


def tune_allocator_for_loading() -> None:
    """Makes glibc give each large tensor a memory mapping of its own.

    In a heap, the holes that temporary copies leave between the weights add up to a gigabyte.
    """
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def tune_allocator_for_steps() -> None:
    """Returns the memory that loading freed, then makes glibc keep the memory that steps free.

    Otherwise each large temporary is a new mapping, whose page faults cost more than the arithmetic
    done in it.
    """
    if libc := _glibc():
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)


def tune_collector_for_streams() -> None:
    """Makes the garbage collector skip the objects made at start-up, and run less often.

    A batch keeps thousands of short-lived objects at once, which the default would scan repeatedly.
    """
    gc.freeze()
    gc.set_threshold(10_000, 3, 3)
    gc.enable()


def release_memory() -> None:
    """Returns a discarded model's memory to the system, so that the next model sees it as free."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
