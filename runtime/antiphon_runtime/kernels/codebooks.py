"""Residual vector quantisation: each codebook gives the centroid nearest to what the last left."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import native
from antiphon_runtime.kernels.linear import best_kernel, pack_linear
from antiphon_runtime.kernels.native_linear import NativeLinear
from antiphon_runtime.kernels.quantization import quantize, quantize_rows

# Maps vectors [rows, dim] and a number of codebooks to the codes [rows] of each.
Search: TypeAlias = Callable[[Tensor, int], list[Tensor]]


def best_search(centroids: Tensor, placement: Placement) -> Search:
    """The search through float32 centroids [codebooks, size, dim]. It is exact in any precision."""
    if (
        placement.runs_cpu_kernels
        and best_kernel(replace(placement, precision="int8")) is NativeLinear
    ):
        return NativeSearch(centroids)
    return PlainSearch(centroids, placement)


def _offsets(centroids: Tensor) -> Tensor:
    """The last term of the score x.c - |c|^2 / 2, which is greatest for the c nearest to x."""
    return -centroids.square().sum(1) / 2


class PlainSearch:
    """Scores every centroid in float32, on any device."""

    def __init__(self, centroids: Tensor, placement: Placement) -> None:
        exact = replace(placement, precision="float32")
        self._centroids = centroids
        self._scorers = [pack_linear(book, _offsets(book), exact) for book in centroids]

    def __call__(self, x: Tensor, codebooks: int) -> list[Tensor]:
        codes = list[Tensor]()
        for index in range(codebooks):
            if codes:
                x = x - F.embedding(codes[-1], self._centroids[index - 1])
            codes.append(self._scorers[index](x.contiguous()).argmax(1))
        return codes


class NativeSearch:
    """The search by `native/codebooks.c`, which describes the method."""

    def __init__(self, centroids: Tensor) -> None:
        self._centroids = centroids
        self._scorers = list[NativeLinear]()
        self._slack = torch.empty(centroids.shape[:2])
        input_error = centroids.shape[2] ** 0.5 / 2**15  # of its length: twice the worst in 16 bits
        for book, slack in zip(centroids, self._slack, strict=True):
            integers, scales = quantize_rows(book)
            rounded = integers * scales[:, None]
            self._scorers.append(NativeLinear(quantize(rounded, 8), _offsets(book)))
            slack[:] = (book - rounded).norm(dim=1) + input_error * book.norm(dim=1)
        self._addresses = torch.tensor([scorer.address for scorer in self._scorers])

    def __call__(self, x: Tensor, codebooks: int) -> list[Tensor]:
        assert codebooks <= len(self._scorers) and x.shape[1] == self._centroids.shape[2]
        codes = torch.empty(codebooks, len(x), dtype=torch.int64)
        if codebooks:
            residuals = x.clone(memory_format=torch.contiguous_format)
            tables = (self._addresses, self._centroids, self._slack)
            native.call("find_codes", codes, residuals, *tables, len(x), codebooks)
        return list(codes.unbind())
