"""A stand-in for Apple's GPU: the CPU computes, and some tensors pass for the device's.

It fails where `mps` would: on a mix of devices, on a type that it lacks, and on an operation that
torch's table of kernels does not list for it.
"""

import contextlib
import functools
from pathlib import Path
from unittest import mock

import torch
import torchgen
import yaml
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stand_in_gpu import forget_kernels

MPS = torch.device("mps", 0)
RECOMMENDED_BYTES, HELD_BYTES = 4_100_000_000, 100_000_000

_aten = torch.ops.aten
_ATTRIBUTES = {"device": MPS, "is_cpu": False, "is_mps": True}
_INDEXING = {_aten.index, _aten.index_put_}  # which copy indices from the host by themselves


@contextlib.contextmanager
def installed():
    """Gives the names of the operations that run on the device."""
    rules = _FollowRules()
    functions = {
        "recommended_max_memory": lambda: RECOMMENDED_BYTES,
        "driver_allocated_memory": lambda: HELD_BYTES,
        "empty_cache": lambda: None,
        "synchronize": lambda: None,
    }
    with (
        mock.patch.object(torch.backends.mps, "is_available", lambda: True),
        mock.patch.multiple(torch.mps, **functions),
        _RenameDevice(rules),
        rules,
    ):
        try:
            yield rules.operations
        finally:
            forget_kernels()


def has_kernel(operation):
    """Whether torch lists a kernel for `mps`, or one for every device."""
    entry = _table().get(operation)
    if entry is None:
        return False
    keys = {key for names in entry.get("dispatch", ()) for key in names.split(", ")}
    if any(key == "MPS" or key.startswith("Composite") for key in keys):
        return True
    if delegate := entry.get("structured_delegate"):
        return has_kernel(delegate)
    return not keys  # it is made of other operations


@functools.cache
def _table():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text(), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def _is_on_device(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "is_on_mps")


def _is_mps(device):
    return device is not None and torch.device(device).type == "mps"


def _move_to_device(tensor):
    if tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError(f"mps has no {tensor.dtype}")
    tensor.untyped_storage().is_on_mps = True
    return tensor


class _RenameDevice(TorchFunctionMode):
    """Turns `mps` into the CPU on the way into torch, and back on the way out."""

    def __init__(self, rules):
        super().__init__()
        self._rules = rules

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if args and _is_on_device(args[0]):
            if name == "__get__" and func.__self__.__name__ in _ATTRIBUTES:
                return _ATTRIBUTES[func.__self__.__name__]
            if name in ("numpy", "__array__", "data_ptr"):
                raise TypeError(f"{name} needs a tensor on the host")
            if name == "cpu":
                return self._to(args[0], "cpu")
        if func is Tensor.to:
            return self._to(*args, **kwargs)
        if not _is_mps(kwargs.get("device")):
            return func(*args, **kwargs)
        if func in (torch.tensor, torch.as_tensor):  # these bypass the dispatcher
            return self._to(func(*args, **kwargs | {"device": None}), MPS)
        with mock.patch.object(self._rules, "is_creating", True):
            return func(*args, **kwargs | {"device": None})

    def _to(self, tensor, *args, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        converted = tensor.to(dtype or tensor.dtype)
        if device is None or _is_mps(device) == _is_on_device(tensor):
            return converted
        copy = converted.clone()
        if _is_mps(device):
            return _move_to_device(copy)
        del copy.untyped_storage().is_on_mps
        return copy


class _FollowRules(TorchDispatchMode):
    """Checks each operation that touches the device, and leaves its results there."""

    def __init__(self):
        super().__init__()
        self.operations = set()
        self.is_creating = False  # a tensor on the device, from none

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, operation = kwargs or {}, func.overloadpacket
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        if not (self.is_creating or any(map(_is_on_device, tensors))):
            return func(*args, **kwargs)
        if operation is not _aten.scaled_dot_product_attention:  # whose parts depend on the device
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if not has_kernel(name := func.name().removeprefix("aten::")):
            raise NotImplementedError(f"mps has no kernel for {name}")
        self.operations.add(name)
        if operation is _aten.copy_:
            return func(*args, **kwargs)
        checked = tree_leaves(args[::2]) if operation in _INDEXING else tensors
        if any(torch.is_tensor(t) and t.ndim and not _is_on_device(t) for t in checked):
            raise RuntimeError(f"{name} was given tensors on both mps:0 and cpu")
        result = func(*args, **kwargs)
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            _move_to_device(tensor)
        return result
