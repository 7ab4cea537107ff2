"""One step of the depth transformer's attention. The reference is in `depth_attention`."""

import triton
import triton.language as tl
from torch import Tensor

from antiphon_runtime.kernels.gpu.activations import store_operand
from antiphon_runtime.kernels.operand import Operand


@triton.jit(do_not_specialize=["step"])
def attend_in_frame(
    out: tl.tensor,
    out_scales: tl.tensor,
    cache: tl.tensor,
    qkv: tl.tensor,
    step: tl.int32,
    HEADS: tl.constexpr,
    STEPS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_STEPS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """A program takes one head of one row."""
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    channel, steps = tl.arange(0, PADDED), tl.arange(0, PADDED_STEPS)[:, None]
    inside = channel < SIZE
    own = qkv + (3 * row * HEADS + head) * SIZE + channel
    query = tl.load(own, inside, 0.0).to(tl.float32)
    key = tl.load(own + HEADS * SIZE, inside, 0.0).to(tl.float32)
    value = tl.load(own + 2 * HEADS * SIZE, inside, 0.0).to(tl.float32)
    keys = cache + (row * HEADS + head) * STEPS * SIZE + channel
    values = cache + ((tl.num_programs(0) + row) * HEADS + head) * STEPS * SIZE + channel
    tl.store(keys + step * SIZE, key, inside)
    tl.store(values + step * SIZE, value, inside)

    # This step's key and value come from registers, as other threads may not see the stores yet.
    earlier = (steps < step) & inside[None, :]
    keys = tl.where(steps == step, key, tl.load(keys[None, :] + steps * SIZE, earlier, 0.0))
    values = tl.where(steps == step, value, tl.load(values[None, :] + steps * SIZE, earlier, 0.0))
    scores = tl.sum(keys * query, 1, keep_dims=True) * SIZE**-0.5
    scores = tl.where(steps <= step, scores, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, 0))
    mixed = tl.sum(values * (weights / tl.sum(weights, 0)), 0)
    store_operand(out + row * HEADS * SIZE, out_scales, head * SIZE + channel, mixed, inside)


def attend(cache: Tensor, step: int, qkv: Tensor, operand: Operand) -> Tensor:
    _, rows, heads, steps, head_dim = cache.shape
    out = qkv.new_empty(rows, heads * head_dim, dtype=operand.dtype)
    attend_in_frame[(rows, heads)](
        *(out, operand.scales, cache, qkv, step),
        HEADS=heads,
        STEPS=steps,
        SIZE=head_dim,
        PADDED_STEPS=triton.next_power_of_2(steps),
        PADDED=triton.next_power_of_2(head_dim),
        num_warps=1,
    )
    return out
