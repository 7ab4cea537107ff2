// Readies the input of a causal convolution in one pass: each slot's earlier input, and then the
// new, activated. The twin is `plain_signal`.
#include <stdbool.h>

#include "simd.h"

#define BLOCK_VALUES 16384  // that one task writes

FOR_EACH_CPU static void activate(float *out, const float *x, int64_t count, bool elu) {
  if (!elu) {
    memcpy(out, x, count * sizeof *x);
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    float power, rest = split_exp(x[i] > 0 ? 0 : x[i], &power);
    out[i] = x[i] > 0 ? x[i] : power * rest + (power - 1);
  }
}

// `past` and `size` count values, which is time steps times channels.
void join_signal(float *out,      // [rows, past + size]
                 const float *x,  // [rows, size]
                 float *tails,    // [pool, past]
                 const int64_t *slots, int64_t rows, int64_t past, int64_t size, int64_t elu,
                 int64_t threads) {
  const int64_t blocks = (size + BLOCK_VALUES - 1) / BLOCK_VALUES;
#pragma omp parallel for num_threads(threads) if (rows * size > BLOCK_VALUES)
  for (int64_t task = 0; task < rows * blocks; task++) {
    const int64_t row = task / blocks, first = task % blocks * BLOCK_VALUES;
    const int64_t count = size - first < BLOCK_VALUES ? size - first : BLOCK_VALUES;
    activate(out + row * (past + size) + past + first, x + row * size + first, count, elu);
  }
  for (int64_t row = 0; past && row < rows; row++) {
    float *signal = out + row * (past + size), *tail = tails + slots[row] * past;
    memcpy(signal, tail, past * sizeof *x);
    memcpy(tail, signal + size, past * sizeof *x);
  }
}
