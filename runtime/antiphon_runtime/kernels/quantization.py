"""Rounds a weight matrix to 8 or 4 bits, so that its outliers do not swamp the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_runtime.kernels.hadamard import mix_channels

GROUP = 32  # inputs that share a scale
MIXED_GROUP = 64  # the same in a `Mixed` matrix
_BLOCK_WEIGHTS = 1 << 18  # converted at a time: 1 MB as float32, so they stay in cache
_SAMPLED_ROWS = 768
_MAX_GAIN = 4  # how many times more finely than the rest a column may be rounded
_FITS = 3  # of each 4-bit group's minimum and scale


@dataclass(frozen=True)
class Quantized:
    """A matrix in 8 or 4 bits: weight = (integer * scale + minimum) * row scale * column scale.

    The inputs are padded to whole groups. In 8 bits, a group's scale is one byte, and it has no
    minimum. In 4 bits it has both, the row scales are 1, and its byte i holds inputs i and i + 16.
    """

    integers: Tensor  # int8 [out, groups, 32], or uint8 [out, groups, 16]
    scales: Tensor  # uint8 [out, groups], or bfloat16 [out, groups, (minimum, scale)]
    row_scales: Tensor  # float32 [out]
    column_scales: Tensor  # float32 [in], which kernels apply to their input

    @property
    def bits(self) -> int:
        return 8 if self.integers.dtype == torch.int8 else 4

    def to(self, device: torch.device) -> "Quantized":
        return Quantized(*(tensor.to(device) for tensor in vars(self).values()))

    def blocks(self) -> Iterator["Quantized"]:
        """A few rows at a time on a CPU, and elsewhere all of them."""
        rows = _block_rows(len(self.column_scales)) if self.scales.is_cpu else len(self.scales)
        parts = (tensor.split(rows) for tensor in (self.integers, self.scales, self.row_scales))
        for integers, scales, row_scales in zip(*parts, strict=True):
            yield Quantized(integers, scales, row_scales, self.column_scales)

    def widened(self) -> Tensor:
        """float32 [out, in], without the column scales."""
        if self.bits == 8:
            values = self.integers * (self.scales * self.row_scales[:, None])[:, :, None]
        else:
            values = torch.cat([self.integers & 15, self.integers >> 4], dim=2).float()
            values.mul_(self.scales[:, :, 1:]).add_(self.scales[:, :, :1])
        return values.flatten(1)[:, : len(self.column_scales)]


@dataclass(frozen=True)
class Mixed:
    """An 8-bit matrix whose channels were mixed first, so that its inputs can have 8 bits too."""

    integers: Tensor  # int8 [out, groups, 64]
    scales: Tensor  # bfloat16 [out, groups]
    column_scales: Tensor  # float32 [in], which kernels apply to their input before they mix it


def quantize_mixed(weight: Tensor) -> Mixed:
    shape, columns = (len(weight), weight.shape[1] // MIXED_GROUP), column_scales(weight)
    integers = torch.empty(*shape, MIXED_GROUP, dtype=torch.int8)
    scales = torch.empty(shape, dtype=torch.bfloat16)
    for rows, block in float_blocks(weight):
        groups = mix_channels(block.div_(columns)).view(len(block), -1, MIXED_GROUP)
        # Rounded to bfloat16, a scale shrinks too little to take an integer past 127.
        scales[rows] = groups.abs().amax(2).clamp_(min=1e-30).div_(126.9)
        integers[rows] = groups.div_(scales[rows, :, None].float()).round_()
    return Mixed(integers, scales, columns)


def quantize(weight: Tensor, bits: int) -> Quantized:
    if bits == 4:
        return _to_4_bits(weight, column_scales(weight))
    if not is_8_bit(weight):
        return _to_8_bits(weight, column_scales(weight))
    integers, row_scales = quantize_rows(weight)  # which loses nothing more
    groups = _grouped(integers)
    scales = torch.ones(groups.shape[:2], dtype=torch.uint8)
    return Quantized(groups, scales, row_scales, torch.ones(weight.shape[1]))


def quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """int8 [out, in] and float32 scales [out] whose product is nearest to the weight."""
    integers, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    for rows, block in float_blocks(weight):
        scales[rows] = torch.maximum(block.amax(1), -block.amin(1)).clamp_(min=1e-30) / 127
        integers[rows] = block.div_(scales[rows, None]).round_()
    return integers, scales


def is_8_bit(weight: Tensor) -> bool:
    """Whether it was stored in 8 bits with a scale for each row, as in Kyutai's q8 files."""
    sample = weight[:: max(1, len(weight) // 32)]
    integers, scales = quantize_rows(sample)
    return bool((sample / scales[:, None] - integers).abs().max() < 0.01)


def column_scales(weight: Tensor) -> Tensor:
    """What to divide each column by before rounding. Kernels multiply their input by the same.

    Each column is brought to the usual size, as a large one would set its neighbours' scale. A
    small one usually meets an outlier channel of the input, which would magnify its rounding.
    Often only some of the rows show that, such as the values in a matrix of queries, keys and
    values. So a column that is small in any third of the rows is enlarged further.
    """
    sample = weight[:: max(1, len(weight) // _SAMPLED_ROWS)].float().square()
    if len(sample) < _SAMPLED_ROWS // 6:  # too few to tell an outlier from chance
        return torch.ones(weight.shape[1])
    sample.div_(sample.mean(1, keepdim=True).clamp_(min=1e-30))
    whole, *thirds = (_relative_sizes(part) for part in (sample, *sample.chunk(3)))
    return whole / (whole / torch.stack(thirds).amin(0)).sqrt_().clamp_(1, _MAX_GAIN)


def _relative_sizes(squares: Tensor) -> Tensor:
    """Each column's root mean square, over that of the median column."""
    sizes = squares.mean(0).sqrt_()
    return (sizes / sizes.median()).nan_to_num_(nan=1).clamp_(1 / 256, 256)


def float_blocks(weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """A few rows at a time, as a float32 copy that the next block overwrites."""
    size = min(len(weight), _block_rows(weight.shape[1]))
    buffer = torch.empty(size, weight.shape[1])  # reused: fresh pages would cost the most
    for start in range(0, len(weight), size):
        source = weight[start : start + size]
        yield slice(start, start + size), buffer[: len(source)].copy_(source)


def _to_8_bits(weight: Tensor, columns: Tensor) -> Quantized:
    shape = (len(weight), -(-weight.shape[1] // GROUP))
    integers = torch.empty(*shape, GROUP, dtype=torch.int8)
    scales, row_scales = torch.empty(shape, dtype=torch.uint8), torch.empty(len(weight))
    for rows, block in float_blocks(weight):
        groups = _grouped(block.div_(columns))
        steps = groups.abs().amax(2).div_(127)
        row_scales[rows] = unit = steps.amax(1).clamp_(min=1e-30).div_(255)
        scales[rows] = steps.div_(unit[:, None]).ceil_().clamp_(1, 255)
        integers[rows] = groups.div_(steps.mul_(unit[:, None])[:, :, None]).round_()
    return Quantized(integers, scales, row_scales, columns)


def _to_4_bits(weight: Tensor, columns: Tensor) -> Quantized:
    shape = (len(weight), -(-weight.shape[1] // GROUP))
    integers = torch.empty(*shape, GROUP // 2, dtype=torch.uint8)
    scales = torch.empty(*shape, 2, dtype=torch.bfloat16)
    for rows, block in float_blocks(weight):
        groups = _grouped(block.div_(columns))
        scales[rows] = _fit_levels(groups)  # rounded before use, so that costs little
        minimum, scale = scales[rows].float().split(1, dim=2)
        low, high = groups.sub_(minimum).div_(scale).round_().clamp_(0, 15).chunk(2, dim=2)
        integers[rows] = low.add_(high, alpha=16)
    return Quantized(integers, scales, torch.ones(len(weight)), columns)


def _fit_levels(groups: Tensor) -> Tensor:
    """Each group's (minimum, scale), for 16 even levels that leave little squared error.

    The levels start a little inside the group's range. Each fit then rounds the weights, and draws
    the least-squares line from those integers to the weights.
    """
    # Transposed, so that every sum adds whole vectors.
    values = groups.view(-1, GROUP).T.clone(memory_format=torch.contiguous_format)
    mean = values.mean(0)
    lowest, highest = values.sub_(mean).amin(0), values.amax(0)
    scale = (highest - lowest).clamp_(min=1e-30) / 15.5
    minimum, levels = lowest + scale / 4, torch.empty_like(values)
    for _ in range(_FITS):
        torch.sub(values, minimum, out=levels).div_(scale).round_().clamp_(0, 15)
        middle = levels.mean(0)
        covariance = (levels.sub_(middle) * values).sum(0)
        scale = (covariance / levels.square_().sum(0).clamp_(min=1e-3)).clamp_(min=1e-30)
        minimum = -scale * middle
    return torch.stack([minimum + mean, scale], dim=1).view(*groups.shape[:2], 2)


def _grouped(matrix: Tensor) -> Tensor:
    """Maps [out, in] to [out, groups, 32], as a view if no column is added."""
    if padding := -matrix.shape[1] % GROUP:
        matrix = F.pad(matrix, (0, padding))
    return matrix.view(len(matrix), -1, GROUP)


def _block_rows(columns: int) -> int:
    return max(1, _BLOCK_WEIGHTS // columns)
