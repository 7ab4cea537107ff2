// Readies the input of a causal convolution in one pass: each slot's earlier input, and then the
// new, activated. The reference is `plain_signal`.
#include <stdbool.h>

#include "simd.h"
#include "tasks.h"

#define BLOCK_VALUES 16384  // that one task writes

typedef struct {
  float *out;
  const float *x;
  int64_t past, size, blocks;  // of a row
  bool has_elu;
} Job;

INLINE void activate(const Job *job, int64_t task) {
  const int64_t row = task / job->blocks, first = task % job->blocks * BLOCK_VALUES;
  const int64_t count = job->size - first < BLOCK_VALUES ? job->size - first : BLOCK_VALUES;
  const float *x = job->x + row * job->size + first;
  float *out = job->out + row * (job->past + job->size) + job->past + first;
  if (!job->has_elu) {
    memcpy(out, x, count * sizeof *x);
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; i++) out[i] = elu(x[i]);
}
FOR_EACH_CPU(activate)

// `past` and `size` count values, which is time steps times channels.
void join_signal(float *out,      // [rows, past + size]
                 const float *x,  // [rows, size]
                 float *tails,    // [pool, past]
                 const int64_t *slots, int64_t rows, int64_t past, int64_t size, int64_t has_elu,
                 int64_t threads) {
  const int64_t blocks = (size + BLOCK_VALUES - 1) / BLOCK_VALUES;
  const Job job = {out, x, past, size, blocks, has_elu};
  run_tasks(BEST(activate), &job, rows * blocks, rows * size > BLOCK_VALUES ? threads : 1);
  for (int64_t row = 0; past && row < rows; row++) {
    float *signal = out + row * (past + size), *tail = tails + slots[row] * past;
    memcpy(signal, tail, past * sizeof *x);
    memcpy(tail, signal + size, past * sizeof *x);
  }
}
