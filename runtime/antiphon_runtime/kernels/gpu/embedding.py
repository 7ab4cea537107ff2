"""Sums the streams' embeddings as it looks them up. The reference is in `embedding`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_COLUMNS = 128


@triton.jit(do_not_specialize=["tokens", "table_rows"])
def embed_columns(
    out: tl.tensor,
    table: tl.tensor,
    starts: tl.tensor,
    tokens: tl.tensor,
    table_rows: tl.int32,
    dim: tl.int32,
    STREAMS: tl.constexpr,
    PADDED: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    frame, stream = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    token = tl.load(tokens + frame * STREAMS + stream, stream < STREAMS, -1)
    row = tl.where(token >= 0, token + tl.load(starts + stream, stream < STREAMS, 0), 0)
    # A read outside the table would end every call on the device, not only the one at fault.
    exists = (stream < STREAMS) & (row >= 0) & (row < table_rows)
    inside = exists[:, None] & (column[None, :] < dim)
    vectors = tl.load(table + row[:, None] * dim + column[None, :], inside, 0.0)
    tl.store(out + frame * dim + column, tl.sum(vectors.to(tl.float32), 0), column < dim)


def embed(table: Tensor, starts: Tensor, tokens: Tensor) -> Tensor:
    (*frames, streams), dim = tokens.shape, table.shape[1]
    out = table.new_empty((*frames, dim), dtype=torch.float32)
    embed_columns[(tokens.numel() // streams, triton.cdiv(dim, _COLUMNS))](
        *(out, table, starts, tokens.contiguous(), *table.shape),
        STREAMS=streams,
        PADDED=triton.next_power_of_2(streams),
        COLUMNS=_COLUMNS,
    )
    return out
