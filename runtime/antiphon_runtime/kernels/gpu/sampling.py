"""Draws a token for each row without sorting. The reference is the LM's `Sampler`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.scheduling.rows import Rows

_MAX_TOKENS = 4096  # that a program holds at once


@triton.jit
def _rank(logits: tl.tensor) -> tl.tensor:
    """Maps floats to integers in the same order. As in torch, the zeros tie and NaN is greatest."""
    bits = logits.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    return tl.where(size > 0x7F800000, 0x7FFFFFFF, tl.where(bits < 0, -size, size))


@triton.jit
def _block(
    logits: tl.tensor, start: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """Loads a block of logits, padded past the vocabulary's end with -inf, which is never drawn."""
    token = start + tl.arange(0, BLOCK)
    return tl.load(logits + token, token < SIZE, float("-inf"))


@triton.jit
def _threshold(
    logits: tl.tensor, top_k: tl.tensor, best: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The lowest rank among the top k logits, found by bisection. Ties with it are admitted too."""
    low, high = tl.full((), -0x7F800000, tl.int64), best.to(tl.int64)  # from -inf
    admitted = tl.full((), SIZE, tl.int32)
    while (low < high) & (admitted > top_k):
        middle = (low + high + 1) >> 1
        counts = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, SIZE, BLOCK):
            counts += (_rank(_block(logits, start, SIZE, BLOCK)) >= middle.to(tl.int32)).to(
                tl.int32
            )
        count = tl.sum(counts)
        if count >= top_k:
            low, admitted = middle, count
        else:
            high = middle - 1
    return low.to(tl.int32)


@triton.jit
def _weights(
    logits: tl.tensor, peak: tl.tensor, temperature: tl.tensor, threshold: tl.tensor
) -> tl.tensor:
    """Unnormalised probabilities, 0 below the threshold. In float64, like torch's CPU sum."""
    weights = tl.exp(tl.div_rn(logits - peak, temperature))
    return (weights * (_rank(logits) >= threshold).to(tl.float32)).to(tl.float64)


@triton.jit
def _sample(
    logits: tl.tensor,
    peak: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    uniform: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The first token whose cumulative weight passes `uniform` times the total.

    If the logits hold NaN, it is the last token.
    """
    threshold = _threshold(logits, top_k, _rank(peak), SIZE, BLOCK)
    total = tl.zeros((), tl.float64)
    for start in range(0, SIZE, BLOCK):
        total += tl.sum(_weights(_block(logits, start, SIZE, BLOCK), peak, temperature, threshold))
    target = uniform * total.to(tl.float32)
    before, drawn = tl.zeros((), tl.float64), tl.full((), SIZE - 1, tl.int32)
    for start in range(0, SIZE, BLOCK):
        weights = _weights(_block(logits, start, SIZE, BLOCK), peak, temperature, threshold)
        passes = ((before + tl.cumsum(weights, 0)).to(tl.float32) > target) & (weights > 0)
        drawn = tl.minimum(drawn, tl.min(tl.where(passes, start + tl.arange(0, BLOCK), SIZE)))
        before += tl.sum(weights)
    return drawn


_OPTIONS = ["temperatures", "top_ks", "uniforms", "forced"]


@triton.jit(do_not_specialize=[*_OPTIONS, *(f"{option}_stride" for option in _OPTIONS)])
def draw(
    out: tl.tensor,
    logits: tl.tensor,
    temperatures: tl.tensor,
    top_ks: tl.tensor,
    uniforms: tl.tensor,
    forced: tl.tensor,
    temperatures_stride: tl.int32,
    top_ks_stride: tl.int32,
    uniforms_stride: tl.int32,
    forced_stride: tl.int32,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * SIZE
    token = tl.load(forced + row * forced_stride)
    if token < 0:
        best, chosen = tl.full((), -0x7FFFFFFF, tl.int32), tl.zeros((), tl.int32)
        for start in range(0, SIZE, BLOCK):
            ranks = _rank(_block(logits, start, SIZE, BLOCK))
            most = tl.max(ranks)
            first = start + tl.min(tl.where(ranks == most, tl.arange(0, BLOCK), BLOCK))
            chosen, best = tl.where(most > best, first, chosen), tl.maximum(most, best)
        temperature = tl.load(temperatures + row * temperatures_stride)
        if temperature != 0:
            top_k = tl.load(top_ks + row * top_ks_stride)
            chosen = _sample(
                logits,
                tl.load(logits + chosen),
                tl.maximum(temperature, 1e-30),
                tl.where(top_k == 0, SIZE, top_k),
                tl.load(uniforms + row * uniforms_stride),
                SIZE,
                BLOCK,
            )
        token = chosen.to(tl.int64)
    tl.store(out + row, token)


class TritonSampler:
    def __init__(self, rows: Rows, temperature: Tensor, top_k: Tensor, vocabulary: int) -> None:
        self._options = (temperature, top_k)
        block = min(triton.next_power_of_2(vocabulary), _MAX_TOKENS)
        self._sizes = {"SIZE": vocabulary, "BLOCK": block, "num_warps": max(block // 256, 1)}

    def __call__(self, logits: Tensor, uniform: Tensor, forced: Tensor) -> Tensor:
        out, options = (
            logits.new_empty(len(logits), dtype=torch.int64),
            (*self._options, uniform, forced),
        )
        strides = (option.stride(0) for option in options)
        draw[(len(out),)](out, logits.contiguous(), *options, *strides, **self._sizes)
        return out
