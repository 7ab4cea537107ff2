// Lays out the input windows of a causal convolution in one pass: the activation, each slot's
// earlier input, and the overlap between windows. The twin is `plain_windows`.
#include <stdbool.h>

#include "simd.h"

#define BLOCK_VALUES 16384  // that one task writes

INLINE void activate(float *out, const float *x, int64_t count, bool elu) {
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

// Windows `first` to `end` of one row. Each is `past` values seen before, then `hop` new ones.
FOR_EACH_CPU static void fill_block(float *out, const float *x, const float *tail, int64_t past,
                                    int64_t hop, int64_t first, int64_t end, bool elu) {
  const int64_t width = past + hop, begin = first * hop;  // in the tail followed by x
  const int64_t from_tail = begin < past ? past - begin : 0;
  float *window = out + first * width;
  if (from_tail) memcpy(window, tail + begin, from_tail * sizeof *x);
  activate(window + from_tail, x + (begin + from_tail - past), width - from_tail, elu);
  for (int64_t index = first + 1; index < end; index++) {
    window += width;
    memcpy(window, window - past, past * sizeof *x);
    activate(window + past, x + index * hop, hop, elu);
  }
}

// `past` and `hop` count values, which is time steps times channels.
void windows(float *out,      // [rows, count, past + hop]
             const float *x,  // [rows, count * hop]
             float *tails,    // [pool, past]
             const int64_t *slots, int64_t rows, int64_t count, int64_t past, int64_t hop,
             int64_t elu, int64_t threads) {
  const int64_t width = past + hop, row_size = count * width;
  const int64_t block = BLOCK_VALUES / width + 1, blocks = (count + block - 1) / block;
#pragma omp parallel for num_threads(threads) if (rows * row_size > BLOCK_VALUES)
  for (int64_t task = 0; task < rows * blocks; task++) {
    const int64_t row = task / blocks, first = task % blocks * block;
    fill_block(out + row * row_size, x + row * count * hop, tails + slots[row] * past, past, hop,
               first, first + block < count ? first + block : count, elu);
  }
  for (int64_t row = 0; past && row < rows; row++)
    memcpy(tails + slots[row] * past, out + (row + 1) * row_size - past, past * sizeof *x);
}
