// Rotary embedding, cache write and sliding-window attention in one pass. Each slot's ring is read
// in place, in its stored type, and only where it is filled. The twin is `MaskedAttention`.
#include <math.h>
#include <stdbool.h>

#include "simd.h"

#define PREFETCH_BYTES 4096  // how far ahead of its reads a thread asks for the ring
#define CACHE_LINE 64

typedef struct {
  int64_t steps, heads, head_dim, context, capacity;
  bool bfloat16;
} Shape;

// One head of one row.
typedef struct {
  const float *qkv;       // [steps, 3, heads, head_dim], at this head
  const float *rotation;  // [steps, head_dim / 2, 2]: cosine and sine
  char *keys, *values;    // [capacity, head_dim]
  float *out;             // [steps, heads, head_dim], at this head
  int64_t start;          // the position of the first step
} Head;

INLINE float load(const char *vector, int64_t i, bool bfloat16) {
  return bfloat16 ? float_from_bits((uint32_t)((const uint16_t *)vector)[i] << 16)
                  : ((const float *)vector)[i];
}

INLINE void store(char *vector, const float *x, int64_t size, bool bfloat16) {
  for (int64_t i = 0; i < size; i++) {
    uint32_t bits = bits_of_float(x[i]);
    if (bfloat16)
      ((uint16_t *)vector)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // nearest, ties to even
    else
      ((float *)vector)[i] = x[i];
  }
}

INLINE void rotate(float *out, const float *x, const float *rotation, int64_t size, float scale) {
  for (int64_t i = 0; i < size; i += 2) {
    out[i] = scale * (x[i] * rotation[i] - x[i + 1] * rotation[i + 1]);
    out[i + 1] = scale * (x[i] * rotation[i + 1] + x[i + 1] * rotation[i]);
  }
}

INLINE void prefetch(const char *vector, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(vector + PREFETCH_BYTES + i);
}

// Turns scores into unnormalised softmax weights, and returns their sum.
INLINE float exponentiate(float *scores, int64_t count) {
  float best = -INFINITY, total = 0;
#pragma omp simd reduction(max : best)
  for (int64_t i = 0; i < count; i++) best = scores[i] > best ? scores[i] : best;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; i++) {
    float power, rest = split_exp(scores[i] - best, &power);
    scores[i] = power + power * rest;
    total += scores[i];
  }
  return total;
}

INLINE void attend_head(const Shape *shape, Head head, int64_t size, bool bfloat16) {
  const int64_t bytes = size * (bfloat16 ? 2 : 4), dim = shape->heads * size;
  const int64_t capacity = shape->capacity;

  for (int64_t step = 0; step < shape->steps; step++) {
    const float *qkv = head.qkv + step * 3 * dim, *rotation = head.rotation + step * size;
    const int64_t position = head.start + step;
    const int64_t count = position < shape->context ? position + 1 : shape->context;
    const int64_t oldest = (position + 1 - count) % capacity;
    float vector[size], scores[count];

    rotate(vector, qkv + dim, rotation, size, 1);
    store(head.keys + position % capacity * bytes, vector, size, bfloat16);
    store(head.values + position % capacity * bytes, qkv + 2 * dim, size, bfloat16);

    rotate(vector, qkv, rotation, size, 1 / sqrtf(size));
    for (int64_t i = 0, at = oldest; i < count; i++, at = at + 1 == capacity ? 0 : at + 1) {
      const char *key = head.keys + at * bytes;
      prefetch(key, bytes);
      float score = 0;
#pragma omp simd reduction(+ : score)
      for (int64_t j = 0; j < size; j++) score += vector[j] * load(key, j, bfloat16);
      scores[i] = score;
    }

    const float total = exponentiate(scores, count);
    memset(vector, 0, sizeof vector);
    for (int64_t i = 0, at = oldest; i < count; i++, at = at + 1 == capacity ? 0 : at + 1) {
      const char *value = head.values + at * bytes;
      prefetch(value, bytes);
      for (int64_t j = 0; j < size; j++) vector[j] += scores[i] * load(value, j, bfloat16);
    }
    for (int64_t j = 0; j < size; j++) head.out[step * dim + j] = vector[j] / total;
  }
}

// With the published head sizes as constants, the compiler keeps `vector` in registers.
FOR_EACH_CPU static void attend_any_head(const Shape *shape, Head head) {
  const int64_t size = shape->head_dim;
  if (shape->bfloat16) {
    if (size == 128) attend_head(shape, head, 128, true);
    else if (size == 64) attend_head(shape, head, 64, true);
    else attend_head(shape, head, size, true);
  } else {
    if (size == 128) attend_head(shape, head, 128, false);
    else if (size == 64) attend_head(shape, head, 64, false);
    else attend_head(shape, head, size, false);
  }
}

void attend(float *out,             // [rows, steps, heads, head_dim]
            const float *qkv,       // [rows, steps, 3, heads, head_dim]
            char *ring,             // [2, pool, heads, capacity, head_dim]
            const float *rotation,  // [rows, steps, head_dim / 2, 2]
            const int64_t *slots, const int64_t *starts, int64_t rows, int64_t steps, int64_t pool,
            int64_t heads, int64_t head_dim, int64_t context, int64_t capacity, int64_t bfloat16,
            int64_t threads) {
  const Shape shape = {steps, heads, head_dim, context, capacity, bfloat16};
  const int64_t head_bytes = capacity * head_dim * (bfloat16 ? 2 : 4), dim = heads * head_dim;
  // Dynamic, because rows differ in length.
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t task = 0; task < rows * heads; task++) {
    const int64_t row = task / heads, head = task % heads;
    char *keys = ring + (slots[row] * heads + head) * head_bytes;
    attend_any_head(&shape, (Head){
                                .qkv = qkv + row * steps * 3 * dim + head * head_dim,
                                .rotation = rotation + row * steps * head_dim,
                                .keys = keys,
                                .values = keys + pool * heads * head_bytes,
                                .out = out + row * steps * dim + head * head_dim,
                                .start = starts[row],
                            });
  }
}
