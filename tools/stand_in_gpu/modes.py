"""Has torch's data-free `meta` tensors pass for CUDA's, under CUDA's rules."""

from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stand_in_gpu.card import Card

CUDA, _META = torch.device("cuda", 0), torch.device("meta")
_aten = torch.ops.aten
# Composite elsewhere, but one kernel on CUDA.
_FUSED = {_aten.rms_norm, _aten.scaled_dot_product_attention}
_PRODUCTS = {_aten.mm, _aten.addmm, _aten.addmm_, _aten.bmm, _aten.scaled_dot_product_attention}
_INDEXING = {_aten.index, _aten.index_put_}  # which copy indices from the host by themselves
_ALLOCATING = {_aten.empty, _aten.new_empty, _aten.empty_like, _aten.empty_strided}
# What has been learnt of each operation, as working that out takes longer than all else.
_indivisible: set[Hashable] = set()
_results: dict[Hashable, Any] = {}


class RenameDevice(TorchFunctionMode):
    """Turns CUDA into `meta` on the way into torch, and back on the way out."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self._card = card

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        is_on_device = bool(args) and isinstance(args[0], Tensor) and args[0].is_meta
        if is_on_device and name == "__get__" and func.__self__.__name__ in ("device", "is_cuda"):
            return CUDA if func.__self__.__name__ == "device" else True
        if is_on_device and name == "data_ptr":
            raise RuntimeError("a device tensor's address was taken, as for a CPU kernel")
        if is_on_device and name == "tolist":
            return args[0].cpu().tolist()
        kwargs.pop("pin_memory", None)
        if func is Tensor.to:
            args = tuple(_META if _is_cuda(argument) else argument for argument in args)
        if _is_cuda(kwargs.get("device")):
            if func in (torch.tensor, torch.as_tensor):  # these bypass the dispatcher
                return func(*args, **kwargs | {"device": None}).to(_META)
            kwargs["device"] = _META
        return func(*args, **kwargs)


class FollowRules(TorchDispatchMode):
    """Checks and counts each operation that touches the device."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self._card = card

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, card, operation = kwargs or {}, self._card, func.overloadpacket
        tensors = list(_tensors([args, list(kwargs.values())]))
        if not any(t.is_meta for t in tensors) and _META not in (*args, kwargs.get("device")):
            return func(*args, **kwargs)
        if operation not in _FUSED and func not in _indivisible:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            _indivisible.add(func)
        if operation is _aten._local_scalar_dense:
            card.check_may_wait("a value that the host reads")
            return torch.zeros((), dtype=args[0].dtype).item()
        if operation is _aten._to_copy and kwargs.get("device", _META).type == "cpu":
            card.check_may_wait("a copy to the host")
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if operation is _aten.copy_ and args[0].is_cpu:
            card.check_may_wait("a copy to the host")
            return args[0].zero_()
        if any(t.is_cpu and t.ndim for t in tensors):
            is_index = operation in _INDEXING and all(t.is_meta for t in _tensors(args[::2]))
            if not (is_index or operation in (_aten._to_copy, _aten.copy_)):
                raise RuntimeError(f"{func} was given tensors on both cuda:0 and cpu")
            card.check_may_wait("a copy from the host")
        if func.is_view or operation is _aten._unsafe_view:
            return func(*args, **kwargs)
        result = self._run(func, args, kwargs)
        for tensor in _tensors([result]):
            card.allocate(tensor.untyped_storage())
        if operation not in _ALLOCATING and any(t.numel() for t in _tensors([result])):
            card.operations[operation.__name__] += 1
        if operation in _PRODUCTS:
            card.shapes.add((operation.__name__, *(tuple(t.shape) for t in tensors)))
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        key = (func, _signature(args), _signature(list(kwargs.items())))
        if key not in _results:
            result = func(*args, **kwargs)
            if args and result is args[0]:
                _results[key] = None
            elif isinstance(result, Tensor) and not func._schema.is_mutable:
                _results[key] = (result.shape, result.stride(), result.dtype)
            return result
        if (known := _results[key]) is None:
            return args[0]
        return torch.empty_strided(*known[:2], dtype=known[2], device=_META)


def _is_cuda(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _signature(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    return (
        tuple(map(_signature, value)) if isinstance(value, list | tuple) else (type(value), value)
    )
