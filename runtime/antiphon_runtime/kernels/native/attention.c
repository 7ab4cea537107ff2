// Rotary embedding, cache write and sliding-window attention in one pass. Each slot's ring is read
// in place, in its stored type, and only where it is filled. The reference is `MaskedAttention`.
#include <math.h>

#include "simd.h"
#include "tasks.h"

#define CACHE_LINE 64
#define PREFETCH_BYTES 4096  // how far ahead of its reads a thread asks for memory
#define LANES 8        // in a vector, and so the sums that are kept at once; heads are whole vectors
#define BLOCK_KEYS 32  // whose values stay in the first cache while all their channels are mixed
#define MOST_QUERIES 4  // that share a pass over the keys
#define MIXED_CHANNELS 64  // the most in a block

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));

typedef struct {
  int64_t steps, heads, group, head_dim, context, capacity;  // a group shares its keys and values
  int64_t type;
} Shape;

enum { INT8 = 1, BFLOAT16 = 2, FLOAT32 = 4 };  // by their size

// One head of keys and values in one row, with its group of query heads.
typedef struct {
  const float *queries, *new_keys, *new_values;  // in `qkv`, at the first step
  const float *rotation;  // [steps, head_dim / 2, 2]: cosine and sine
  char *keys, *values;    // [capacity, head_dim]
  float *key_scales, *value_scales;  // [capacity], for INT8
  float *out;             // [steps, heads, head_dim], at the group's first head
  int64_t start;          // the position of the first step
} Head;

// Spelled out like this, each load becomes one widening instruction.
#define EIGHT(p) ((Integers){p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]})

INLINE Floats load(const char *address, int64_t type) {
  if (type == INT8) return __builtin_convertvector(EIGHT(((const int8_t *)address)), Floats);
  if (type == BFLOAT16) return (Floats)(EIGHT(((const uint16_t *)address)) << 16);
  return *(const Floats *)address;
}

INLINE void store(char *ring, float *scales, int64_t at, const float *x, int64_t size,
                  int64_t type) {
  char *vector = ring + at * size * type;
  if (type == FLOAT32) {
    memcpy(vector, x, size * sizeof *x);
  } else if (type == BFLOAT16) {
    for (int64_t i = 0; i < size; i++) ((uint16_t *)vector)[i] = bfloat16_of_float(x[i]);
  } else {
    const float scale = scales[at] = peak_of(x, size) / 127;
    for (int64_t i = 0; i < size; i++) vector[i] = bits_of_float(x[i] / scale + ROUNDER);
  }
}

INLINE void rotate(float *out, const float *x, const float *rotation, int64_t size, float scale) {
  for (int64_t i = 0; i < size; i += 2) {
    out[i] = scale * (x[i] * rotation[i] - x[i + 1] * rotation[i + 1]);
    out[i + 1] = scale * (x[i] * rotation[i + 1] + x[i + 1] * rotation[i]);
  }
}

// The Hadamard transform of each block of a query or a key. The reference is in `hadamard.py`.
__attribute__((noinline)) static void mix_channels(float *x, int64_t size) {
  const int64_t block = size % MIXED_CHANNELS ? size & -size : MIXED_CHANNELS, half = block / 2;
  const float scale = 1 / sqrtf(block);
  for (float *end = x + size; x < end; x += block) {
    float buffers[2][MIXED_CHANNELS];
    const float *from = x;
    for (int stage = 0; 1 << stage < block; from = buffers[stage++ % 2]) {
      float *to = buffers[stage % 2];
#pragma omp simd
      for (int64_t i = 0; i < half; i++)
        to[i] = from[2 * i] + from[2 * i + 1], to[half + i] = from[2 * i] - from[2 * i + 1];
    }
    for (int64_t i = 0; i < block; i++) x[i] = from[i] * scale;
  }
}

INLINE void prefetch(const char *vector, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(vector + PREFETCH_BYTES + i);
}

INLINE Floats add_pairs(Floats a, Floats b) {
  return (Floats){a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} +
         (Floats){a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]};
}

// Lane i of the result is the sum of vector i.
INLINE Floats sum_each(const Floats x[LANES]) {
  const Floats a = add_pairs(add_pairs(x[0], x[1]), add_pairs(x[2], x[3]));
  const Floats b = add_pairs(add_pairs(x[4], x[5]), add_pairs(x[6], x[7]));
  return (Floats){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]} +
         (Floats){a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7]};
}

// The keys that 1, 2 or 4 queries see between them, each read once for all.
//
// The order of a query's sums depends only on its keys' positions. So it gets the same result, to
// the last bit, whichever queries it is taken with.
typedef struct {
  int queries;
  int64_t size, type;  // of a key
  int64_t keys;        // padded, so that the scores are whole vectors
  const int32_t *at;   // [keys]: places in the ring, oldest first
  float *scores;       // [keys, queries]
  int64_t start;       // the position of the first key, a multiple of LANES
} Span;

INLINE void score(Span span, const char *ring, const float *queries) {
  const int64_t bytes = span.size * span.type, together = LANES / span.queries;
  for (int64_t first = 0; first < span.keys; first += together) {
    Floats sums[LANES] = {0};
    const char *keys[LANES];
    UNROLL for (int k = 0; k < together; k++)
        prefetch(keys[k] = ring + span.at[first + k] * bytes, bytes);
#pragma GCC unroll 1
    for (int64_t j = 0; j < span.size; j += LANES) {
      UNROLL for (int i = 0; i < LANES; i++)
          sums[i] += load(keys[i / span.queries] + j * span.type, span.type) *
                     *(const Floats *)(queries + i % span.queries * span.size + j);
    }
    *(Floats *)(span.scores + first * span.queries) = sum_each(sums);
  }
}

INLINE void scale_scores(Span span, const float *scales) {
  if (span.type != INT8) return;
  for (int64_t k = 0; k < span.keys; k++)
    for (int q = 0; q < span.queries; q++) span.scores[k * span.queries + q] *= scales[span.at[k]];
}

// Turns scores into unnormalised softmax weights, and gives each query's sum.
INLINE void exponentiate(Span span, float totals[]) {
  const int width = LANES * span.queries;
  float best[LANES], sums[LANES * MOST_QUERIES], *const end = span.scores + span.keys * span.queries;
  for (int i = 0; i < LANES; i++) best[i] = -INFINITY;
  for (int i = 0; i < width; i++) sums[i] = 0;
  for (const float *x = span.scores; x < end; x += LANES) {
#pragma omp simd
    for (int i = 0; i < LANES; i++) best[i] = x[i] > best[i] ? x[i] : best[i];
  }
  for (int i = LANES - 1; i >= span.queries; i--)
    best[i - span.queries] = best[i] > best[i - span.queries] ? best[i] : best[i - span.queries];
  for (int i = span.queries; i < LANES; i++) best[i] = best[i - span.queries];
  for (float *x = span.scores; x < end;) {
    UNROLL for (int part = 0; part < width; part += LANES, x += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        float power, rest = split_exp(x[i] - best[i], &power);
        // Weights that are too small to matter would give subnormal products, which are slow.
        sums[part + i] += x[i] = x[i] - best[i] < -50 ? 0 : power + power * rest;
      }
    }
  }
  for (int i = width - 1; i >= span.queries; i--) sums[i - span.queries] += sums[i];
  for (int q = 0; q < span.queries; q++) totals[q] = sums[q];
}

// Adds the weighted values to `mixed` [queries, size].
INLINE void mix(Span span, const char *ring, float *mixed) {
  const int64_t bytes = span.size * span.type, together = LANES / span.queries;
  for (int64_t first = 0, end; first < span.keys; first = end) {
    end = first + BLOCK_KEYS - (span.start + first) % BLOCK_KEYS;
    if (end > span.keys) end = span.keys;
#pragma GCC unroll 1
    for (int64_t j = 0; j < span.size; j += together * LANES) {
      const int64_t left = span.size % (together * LANES) ? (span.size - j) / LANES : together;
      Floats sums[LANES] = {0};
      for (int64_t k = first; k < end; k++) {
        const char *value = ring + span.at[k] * bytes + j * span.type;
        prefetch(value, together * LANES * span.type);
        UNROLL for (int i = 0; i < LANES; i++) if (i / span.queries < left)
            sums[i] += load(value + i / span.queries * LANES * span.type, span.type) *
                       span.scores[k * span.queries + i % span.queries];
      }
      UNROLL for (int i = 0; i < LANES; i++) if (i / span.queries < left)
          *(Floats *)(mixed + i % span.queries * span.size + j + i / span.queries * LANES) += sums[i];
    }
  }
}

INLINE int64_t oldest_seen(const Shape *shape, int64_t position) {
  return position < shape->context ? 0 : position + 1 - shape->context;
}

INLINE int64_t qkv_size(const Shape *shape) {  // of one step
  return (shape->heads + 2 * shape->heads / shape->group) * shape->head_dim;
}

// Queries are numbered by step, and then by their place in the group. It takes `many` of them.
INLINE void attend_queries(const Shape *shape, Head head, int64_t first_query, int many, int64_t size,
                           int64_t type) {
  const int64_t group = shape->group, capacity = shape->capacity;
  int64_t steps[many];
  for (int q = 0; q < many; q++) steps[q] = (first_query + q) / group;
  const int64_t oldest = oldest_seen(shape, head.start + steps[0]);
  const int64_t start = oldest / LANES * LANES, count = head.start + steps[many - 1] + 1 - start;
  const int64_t keys = (count + LANES - 1) / LANES * LANES;
  float queries[many * size], mixed[many * size], scores[keys * many], totals[LANES];
  int32_t at[keys];
  const Span span = {many, size, type, keys, at, scores, start};

  for (int q = 0; q < many; q++) {
    const int64_t offset = steps[q] * qkv_size(shape), member = first_query + q - steps[q] * group;
    const float *turn = head.rotation + steps[q] * size;
    if (member == 0) {
      const int64_t place = (head.start + steps[q]) % capacity;
      rotate(mixed, head.new_keys + offset, turn, size, 1);
      if (type == INT8) mix_channels(mixed, size);
      store(head.keys, head.key_scales, place, mixed, size, type);
      store(head.values, head.value_scales, place, head.new_values + offset, size, type);
    }
    rotate(queries + q * size, head.queries + offset + member * size, turn, size, 1 / sqrtf(size));
    if (type == INT8) mix_channels(queries + q * size, size);
  }
  for (int32_t k = 0, first = oldest % capacity, unseen = oldest - start; k < keys; k++) {
    const int32_t place = first + (k >= unseen && k < count ? k - unseen : 0);
    at[k] = place < capacity ? place : place - capacity;
  }

  score(span, head.keys, queries);
  scale_scores(span, head.key_scales);
  for (int q = 0; q < many; q++) {
    const int64_t position = head.start + steps[q];
    for (int64_t k = oldest_seen(shape, position) - start; k--;) scores[k * many + q] = -INFINITY;
    for (int64_t k = position + 1 - start; k < keys; k++) scores[k * many + q] = -INFINITY;
  }
  exponentiate(span, totals);
  scale_scores(span, head.value_scales);
  memset(mixed, 0, sizeof mixed);
  mix(span, head.values, mixed);
  for (int q = 0; q < many; q++) {
    float *out = head.out + (steps[q] * (shape->heads - group) + first_query + q) * size;
    for (int64_t j = 0; j < size; j++) out[j] = mixed[q * size + j] / totals[q];
  }
}

INLINE void attend_head(const Shape *shape, Head head, int64_t type) {
  const int64_t queries = shape->steps * shape->group, size = shape->head_dim;
  int64_t done = 0;
  for (; done + 4 <= queries; done += 4) attend_queries(shape, head, done, 4, size, type);
  for (; done + 2 <= queries; done += 2) attend_queries(shape, head, done, 2, size, type);
  if (done < queries) attend_queries(shape, head, done, 1, size, type);
}

// The arguments of `attend`.
typedef struct {
  Shape shape;
  float *out;
  const float *qkv;
  char *ring;
  float *scales;
  const float *rotation;
  const int64_t *slots, *starts;
  int64_t pool;
} Job;

// A task is one head of keys and values in one row.
INLINE void attend_task(const Job *job, int64_t task) {
  const Shape *shape = &job->shape;
  const int64_t kv_heads = shape->heads / shape->group, row = task / kv_heads;
  const int64_t column = task % kv_heads * shape->head_dim, dim = shape->heads * shape->head_dim;
  const int64_t vector_bytes = shape->head_dim * shape->type;
  const int64_t keys = (job->slots[row] * kv_heads + task % kv_heads) * shape->capacity;  // vectors
  const int64_t values = keys + job->pool * kv_heads * shape->capacity;
  const float *qkv = job->qkv + row * shape->steps * qkv_size(shape);
  const Head head = {
      .queries = qkv + column * shape->group,
      .new_keys = qkv + dim + column,
      .new_values = qkv + dim + kv_heads * shape->head_dim + column,
      .rotation = job->rotation + row * shape->steps * shape->head_dim,
      .keys = job->ring + keys * vector_bytes,
      .values = job->ring + values * vector_bytes,
      .key_scales = job->scales ? job->scales + keys : NULL,
      .value_scales = job->scales ? job->scales + values : NULL,
      .out = job->out + row * shape->steps * dim + column * shape->group,
      .start = job->starts[row],
  };
  if (shape->type == INT8) attend_head(shape, head, INT8);
  else if (shape->type == BFLOAT16) attend_head(shape, head, BFLOAT16);
  else attend_head(shape, head, FLOAT32);
}
FOR_EACH_CPU(attend_task)

void attend(float *out,             // [rows, steps, heads, head_dim]
            const float *qkv,       // [rows, steps, heads + 2 * kv_heads, head_dim]
            char *ring,             // [2, pool, kv_heads, capacity, head_dim]
            float *scales,          // [2, pool, kv_heads, capacity], for INT8
            const float *rotation,  // [rows, steps, head_dim / 2, 2]
            const int64_t *slots, const int64_t *starts, int64_t rows, int64_t steps, int64_t pool,
            int64_t heads, int64_t group, int64_t head_dim, int64_t context, int64_t capacity,
            int64_t type, int64_t threads) {
  const Shape shape = {steps, heads, group, head_dim, context, capacity, type};
  const Job job = {shape, out, qkv, ring, scales, rotation, slots, starts, pool};
  run_tasks(BEST(attend_task), &job, rows * heads / group, threads);
}

// One query's attention to the first `seen` keys of a span, without positions. The values, and their
// scales, lie `values` vectors after the keys.
INLINE void attend_plainly(Span span, int64_t seen, float *out, const float *x, const char *ring,
                           const float *scales, int64_t values) {
  const int64_t size = span.size;
  float query[size], mixed[size], totals[LANES];
  for (int64_t j = 0; j < size; j++) query[j] = x[j] / sqrtf(size), mixed[j] = 0;
  score(span, ring, query);
  scale_scores(span, scales);
  for (int64_t k = seen; k < span.keys; k++) span.scores[k] = -INFINITY;
  exponentiate(span, totals);
  scale_scores(span, span.type == INT8 ? scales + values : NULL);
  mix(span, ring + values * size * span.type, mixed);
  for (int64_t j = 0; j < size; j++) out[j] = mixed[j] / totals[0];
}

// The arguments of `attend_to_blocks`.
typedef struct {
  float *out;
  const float *queries;
  const char *ring;
  const float *scales;
  const int64_t *blocks, *lengths;
  int64_t tokens, steps, count, pool, heads, head_dim, capacity, type;
} BlockJob;

INLINE void attend_to_blocks_as(const BlockJob *job, int64_t token, int64_t head, int64_t type) {
  const int64_t size = job->head_dim, row = token / job->steps, length = job->lengths[row];
  const int64_t seen = job->count * length, keys = (seen + LANES - 1) / LANES * LANES;
  const int64_t column = (token * job->heads + head) * size;
  float scores[keys];
  int32_t at[keys];
  for (int64_t block = 0; block < job->count; block++) {
    const int64_t first = (job->blocks[row * job->count + block] * job->heads + head) * job->capacity;
    for (int64_t k = 0; k < length; k++) at[block * length + k] = first + k;
  }
  for (int64_t k = seen; k < keys; k++) at[k] = at[0];
  attend_plainly((Span){1, size, type, keys, at, scores}, seen, job->out + column,
                 job->queries + column, job->ring, job->scales,
                 job->pool * job->heads * job->capacity);
}

// A task is one head of one token. A head's tasks come together, as rows share most blocks.
INLINE void block_task(const BlockJob *job, int64_t task) {
  const int64_t token = task % job->tokens, head = task / job->tokens;
  if (job->type == INT8) attend_to_blocks_as(job, token, head, INT8);
  else if (job->type == BFLOAT16) attend_to_blocks_as(job, token, head, BFLOAT16);
  else attend_to_blocks_as(job, token, head, FLOAT32);
}
FOR_EACH_CPU(block_task)

// Cross-attention, which neither rotates nor writes. The reference is in `block_attention.py`.
void attend_to_blocks(float *out,              // [rows, steps, heads, head_dim]
                      const float *queries,    // the same
                      const char *ring,        // [2, pool, heads, capacity, head_dim]
                      const float *scales,     // [2, pool, heads, capacity], for INT8
                      const int64_t *blocks,   // [rows, count]
                      const int64_t *lengths,  // [rows]
                      int64_t rows, int64_t steps, int64_t count, int64_t pool, int64_t heads,
                      int64_t head_dim, int64_t capacity, int64_t type, int64_t threads) {
  const BlockJob job = {out,   queries, ring, scales, blocks,   lengths,  rows * steps,
                        steps, count,   pool, heads,  head_dim, capacity, type};
  run_tasks_in_order(BEST(block_task), &job, rows * steps * heads, threads);
}

// The arguments of `attend_in_frame`.
typedef struct {
  float *out, *cache;
  const float *qkv;
  int64_t step, rows, heads, steps, head_dim;
} FrameJob;

// A task is one head of one row.
INLINE void frame_task(const FrameJob *job, int64_t task) {
  const int64_t size = job->head_dim, dim = job->heads * size, step = job->step;
  const int64_t keys = (step + LANES) / LANES * LANES, values = job->rows * job->heads * job->steps;
  const float *qkv = job->qkv + task / job->heads * 3 * dim + task % job->heads * size;
  float *own = job->cache + task * job->steps * size, scores[keys];
  int32_t at[keys];
  memcpy(own + step * size, qkv + dim, size * sizeof *own);
  memcpy(own + (values + step) * size, qkv + 2 * dim, size * sizeof *own);
  for (int64_t k = 0; k < keys; k++) at[k] = k <= step ? k : 0;
  attend_plainly((Span){1, size, FLOAT32, keys, at, scores}, step + 1, job->out + task * size, qkv,
                 (const char *)own, NULL, values);
}
FOR_EACH_CPU(frame_task)

// One step of the depth transformer's attention. The reference is in `depth_attention.py`.
void attend_in_frame(float *out,        // [rows, heads, head_dim]
                     float *cache,      // [2, rows, heads, steps, head_dim]
                     const float *qkv,  // [rows, 3, heads, head_dim]
                     int64_t step, int64_t rows, int64_t heads, int64_t steps, int64_t head_dim,
                     int64_t threads) {
  const FrameJob job = {out, cache, qkv, step, rows, heads, steps, head_dim};
  run_tasks_in_order(BEST(frame_task), &job, rows * heads, rows > 1 ? threads : 1);
}
