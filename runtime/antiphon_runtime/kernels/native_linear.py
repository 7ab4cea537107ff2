"""Packs a weight of any precision for `native/matmul.c`, which describes the method.

A tile holds two vectors of outputs. Its layouts are in `native/matmul_passes.h`, and for NEON's
8-bit weights in `native/matmul_neon.c`.
"""

import ctypes
from enum import IntEnum

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.quantization import Mixed, Quantized

VNNI_LANES = 16
# The length of a row of 16-bit weights. Times that of an input, it just fits in 32 bits.
_LONGEST_ROW = 65_000

# These three mirror `native/matmul.h`.
_Format = IntEnum("_Format", "FLOAT32 BFLOAT16 INT16 INT8 INT4 MIXED8 BFLOAT16_PAIRS", start=0)
_Activation = IntEnum("_Activation", "NONE GATED_SILU ELU", start=0)


class _Matrix(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("tiles", "bias")),
        *(
            (name, ctypes.c_int64)
            for name in ("inputs", "outputs", "format", "lanes", "tile_bytes")
        ),
    )


class NativeLinear:
    """A matrix product by the C kernel, which can also fold in a norm, a gate or a residual.

    Float weights are multiplied in `arithmetic`, however they are held: float32, int16, or bfloat16
    if the CPU `multiplies_bfloat16`. The last two halve the reading, and on x86 the arithmetic too.
    """

    def __init__(
        self,
        weight: Tensor | Quantized | Mixed,
        bias: Tensor | None,
        arithmetic: torch.dtype = torch.float32,
    ) -> None:
        lanes = native.matmul_lanes()
        if isinstance(weight, Quantized):
            self._outputs, self.column_scales = len(weight.scales), weight.column_scales
            kind, pack = _QUANTIZED_FORMS[weight.bits]
            tiles = pack(weight, lanes)
        elif isinstance(weight, Mixed):
            assert lanes == VNNI_LANES
            self._outputs, self.column_scales = len(weight.scales), weight.column_scales
            kind, tiles = _Format.MIXED8, _tiles_of_mixed_bytes(weight, lanes)
        else:
            self._outputs, self.column_scales = len(weight), torch.ones(weight.shape[1])
            kind, round_and_pack = _16_BIT_FORMS.get(arithmetic) or _FLOAT_FORMS[weight.dtype]
            tiles = round_and_pack(weight, lanes)
        self._inputs = len(self.column_scales)
        self._factors = None if isinstance(weight, Tensor) else self.column_scales
        self._tiles, self._bias = tiles, None if bias is None else bias.contiguous()
        pointers = (tiles.data_ptr(), None if self._bias is None else self._bias.data_ptr())
        self._matrix = _Matrix(*pointers, self._inputs, self._outputs, kind, lanes, tiles[0].nbytes)
        self.address = ctypes.addressof(self._matrix)  # valid as long as this object lives

    def __call__(self, x: Tensor) -> Tensor:
        return self._run(x.contiguous(), self._factors)

    def over_windows(
        self, signal: Tensor, hop: int, residual: Tensor | None = None, *, elu: bool = False
    ) -> Tensor:
        """The product of every window of each row, read in place, however they overlap."""
        activation = _Activation.ELU if elu else _Activation.NONE
        return self._run(signal, self._factors, residual, hop, activation)

    def after_norm(self, x: Tensor, factors: Tensor, eps: float) -> Tensor:
        """The product of RMS-normalised x. `factors` are the norm's scales times the columns'."""
        return self._run(x, factors, eps=eps)

    def plus_residual(self, residual: Tensor, x: Tensor, *, gated: bool) -> Tensor:
        """The product plus a residual. If gated, x is [gate, value]."""
        activation = _Activation.GATED_SILU if gated else _Activation.NONE
        return self._run(x, self._factors, residual, activation=activation)

    def _run(
        self,
        x: Tensor,
        factors: Tensor | None,
        residual: Tensor | None = None,
        hop: int = 0,
        activation: _Activation = _Activation.NONE,
        eps: float = 0.0,
    ) -> Tensor:
        (count, width), span = x.shape, self._inputs << (activation == _Activation.GATED_SILU)
        windows = 1 + (width - span) // hop if hop else 1
        assert width == span + (windows - 1) * hop and x.dtype == torch.float32
        out = x.new_empty((count * windows, self._outputs))
        assert residual is None or residual.nbytes == out.nbytes
        layout = (count, width, windows, hop)
        native.call("multiply", out, x, self.address, factors, residual, *layout, activation, eps)
        return out


def _by_tile(tensor: Tensor, lanes: int) -> Tensor:
    """Maps [out, ...] to [tiles, n, 2 * lanes], as a view if no row is added."""
    matrix = tensor.reshape(len(tensor), -1)
    if padding := -len(matrix) % (2 * lanes):
        matrix = F.pad(matrix, (0, 0, 0, padding))
    return matrix.view(-1, 2 * lanes, matrix.shape[1]).mT


def _tiles_of_floats(weight: Tensor, lanes: int) -> Tensor:
    tiles = torch.unflatten(_by_tile(weight, lanes), 2, (2, lanes))
    return (tiles.mT if weight.itemsize == 2 else tiles).contiguous()


def _tiles_of_bfloat16_pairs(weight: Tensor, lanes: int) -> Tensor:
    pairs = F.pad(weight.bfloat16(), (0, weight.shape[1] % 2)).contiguous().view(torch.int32)
    return _by_tile(pairs, lanes).contiguous()


def _tiles_of_16_bits(weight: Tensor, lanes: int) -> Tensor:
    weight = F.pad(weight.float(), (0, weight.shape[1] % 2))
    lengths, peaks = torch.linalg.vector_norm(weight, dim=1), weight.abs().amax(1)
    scales = torch.maximum(lengths / _LONGEST_ROW, peaks / 32767).clamp_(min=1e-30)
    integers = (weight / scales[:, None]).round_().to(torch.int16)
    parts = [_by_tile(tensor.view(torch.int32), lanes) for tensor in (scales, integers)]
    return torch.cat(parts, dim=1).contiguous()


def _tiles_of_8_bits(weight: Quantized, lanes: int) -> Tensor:
    run = torch.int32 if lanes == 4 else torch.int16  # a lane takes 4 weights in NEON, and 2 in x86
    runs, scales = _by_tile(weight.integers.view(run), lanes), _by_tile(weight.scales, lanes)
    count, groups, outputs = scales.shape
    tiles = torch.empty(count, (4 + 33 * groups) * outputs, dtype=torch.uint8)
    tiles[:, : 4 * outputs].view(torch.float32)[:] = _by_tile(weight.row_scales, lanes)[:, 0]
    by_group = tiles[:, 4 * outputs :].view(count, groups, -1)
    by_group[:, :, :outputs] = scales
    by_run = by_group[:, :, outputs:].view(run).view(count, groups, -1, outputs)
    by_run[:] = torch.unflatten(runs, 1, (groups, -1))
    return tiles


def _tiles_of_mixed_bytes(weight: Mixed, lanes: int) -> Tensor:
    quads = _by_tile((weight.integers ^ -128).view(torch.int32), lanes)
    scales = _tiles_of_floats(weight.scales, lanes).view(torch.int32)  # [tiles, groups, lanes, 1]
    by_group = torch.unflatten(quads, 1, (scales.shape[1], -1)).flatten(2)
    return torch.cat([scales.flatten(2), by_group], dim=2)


def _tiles_of_4_bits(weight: Quantized, lanes: int) -> Tensor:
    scales, words = (_by_tile(t.view(torch.int32), lanes) for t in (weight.scales, weight.integers))
    tiles = torch.empty(*scales.shape[:2], 5, 2 * lanes, dtype=torch.int32)
    tiles[:, :, 0], tiles[:, :, 1:] = scales, torch.unflatten(words, 1, (-1, 4))
    return tiles


_FLOAT_FORMS = {
    torch.float32: (_Format.FLOAT32, _tiles_of_floats),
    torch.bfloat16: (_Format.BFLOAT16, _tiles_of_floats),
}
_16_BIT_FORMS = {
    torch.int16: (_Format.INT16, _tiles_of_16_bits),
    torch.bfloat16: (_Format.BFLOAT16_PAIRS, _tiles_of_bfloat16_pairs),
}
_QUANTIZED_FORMS = {8: (_Format.INT8, _tiles_of_8_bits), 4: (_Format.INT4, _tiles_of_4_bits)}
