// Rotary embedding, cache write and sliding-window attention in one pass. Each slot's ring is read
// in place, in its stored type, and only where it is filled. The twin is `MaskedAttention`.
#include <math.h>

#include "simd.h"

#define CACHE_LINE 64

typedef struct {
  int64_t steps, heads, head_dim, context, capacity;
  int64_t type;
} Shape;

enum { INT8 = 1, BFLOAT16 = 2, FLOAT32 = 4 };  // by their size

// One head of one row.
typedef struct {
  const float *qkv;       // [steps, 3, heads, head_dim], at this head
  const float *rotation;  // [steps, head_dim / 2, 2]: cosine and sine
  char *keys, *values;    // [capacity, head_dim]
  float *key_scales, *value_scales;  // [capacity], for INT8
  float *out;             // [steps, heads, head_dim], at this head
  int64_t start;          // the position of the first step
} Head;

INLINE float load(const char *vector, int64_t i, int64_t type) {
  if (type == INT8) return ((const int8_t *)vector)[i];
  if (type == FLOAT32) return ((const float *)vector)[i];
  return float_from_bits((uint32_t)((const uint16_t *)vector)[i] << 16);
}

INLINE void store(char *ring, float *scales, int64_t at, const float *x, int64_t size,
                  int64_t type) {
  char *vector = ring + at * size * type;
  if (type == FLOAT32) {
    memcpy(vector, x, size * sizeof *x);
  } else if (type == BFLOAT16) {
    for (int64_t i = 0; i < size; i++) {
      uint32_t bits = bits_of_float(x[i]);
      ((uint16_t *)vector)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // nearest, ties to even
    }
  } else {
    float peak = 1e-30f;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < size; i++) peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
    const float scale = scales[at] = peak / 127;
    for (int64_t i = 0; i < size; i++) vector[i] = bits_of_float(x[i] / scale + ROUNDER);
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

INLINE void attend_head(const Shape *shape, Head head, int64_t size, int64_t type) {
  const int64_t bytes = size * type, dim = shape->heads * size;
  const int64_t capacity = shape->capacity;

  for (int64_t step = 0; step < shape->steps; step++) {
    const float *qkv = head.qkv + step * 3 * dim, *rotation = head.rotation + step * size;
    const int64_t position = head.start + step;
    const int64_t count = position < shape->context ? position + 1 : shape->context;
    const int64_t oldest = (position + 1 - count) % capacity;
    float vector[size], scores[count];

    rotate(vector, qkv + dim, rotation, size, 1);
    store(head.keys, head.key_scales, position % capacity, vector, size, type);
    store(head.values, head.value_scales, position % capacity, qkv + 2 * dim, size, type);

    rotate(vector, qkv, rotation, size, 1 / sqrtf(size));
    for (int64_t i = 0, at = oldest; i < count; i++, at = at + 1 == capacity ? 0 : at + 1) {
      const char *key = head.keys + at * bytes;
      prefetch(key, bytes);
      float score = 0;
#pragma omp simd reduction(+ : score)
      for (int64_t j = 0; j < size; j++) score += vector[j] * load(key, j, type);
      scores[i] = type == INT8 ? score * head.key_scales[at] : score;
    }

    const float total = exponentiate(scores, count);
    memset(vector, 0, sizeof vector);
    for (int64_t i = 0, at = oldest; i < count; i++, at = at + 1 == capacity ? 0 : at + 1) {
      const char *value = head.values + at * bytes;
      prefetch(value, bytes);
      const float weight = type == INT8 ? scores[i] * head.value_scales[at] : scores[i];
      for (int64_t j = 0; j < size; j++) vector[j] += weight * load(value, j, type);
    }
    for (int64_t j = 0; j < size; j++) head.out[step * dim + j] = vector[j] / total;
  }
}

// With the published head sizes as constants, the compiler keeps `vector` in registers.
INLINE void attend_head_of(const Shape *shape, Head head, int64_t type) {
  if (shape->head_dim == 128) attend_head(shape, head, 128, type);
  else if (shape->head_dim == 64) attend_head(shape, head, 64, type);
  else attend_head(shape, head, shape->head_dim, type);
}

FOR_EACH_CPU static void attend_any_head(const Shape *shape, Head head) {
  if (shape->type == INT8) attend_head_of(shape, head, INT8);
  else if (shape->type == BFLOAT16) attend_head_of(shape, head, BFLOAT16);
  else attend_head_of(shape, head, FLOAT32);
}

void attend(float *out,             // [rows, steps, heads, head_dim]
            const float *qkv,       // [rows, steps, 3, heads, head_dim]
            char *ring,             // [2, pool, heads, capacity, head_dim]
            float *scales,          // [2, pool, heads, capacity], for INT8
            const float *rotation,  // [rows, steps, head_dim / 2, 2]
            const int64_t *slots, const int64_t *starts, int64_t rows, int64_t steps, int64_t pool,
            int64_t heads, int64_t head_dim, int64_t context, int64_t capacity, int64_t type,
            int64_t threads) {
  const Shape shape = {steps, heads, head_dim, context, capacity, type};
  const int64_t head_bytes = capacity * head_dim * type, dim = heads * head_dim;
  // Dynamic, because rows differ in length.
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t task = 0; task < rows * heads; task++) {
    const int64_t row = task / heads, head = task % heads;
    char *keys = ring + (slots[row] * heads + head) * head_bytes;
    float *key_scales = scales ? scales + (slots[row] * heads + head) * capacity : NULL;
    attend_any_head(&shape, (Head){
                                .qkv = qkv + row * steps * 3 * dim + head * head_dim,
                                .rotation = rotation + row * steps * head_dim,
                                .keys = keys,
                                .values = keys + pool * heads * head_bytes,
                                .key_scales = key_scales,
                                .value_scales = scales ? key_scales + pool * heads * capacity : NULL,
                                .out = out + row * steps * dim + head * head_dim,
                                .start = starts[row],
                            });
  }
}
