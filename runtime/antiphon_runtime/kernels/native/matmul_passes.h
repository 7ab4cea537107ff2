// The parts of a pass that differ only in the width of a vector. Define LANES, MOST_ROWS and
// MOST_4_BIT_ROWS first, and the functions that are declared here afterwards.
#include "matmul.h"

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE Floats to_floats(Words integers);

#if defined(__x86_64__)
INLINE Words widen_pairs(const char *bytes);   // signed bytes, two for each word
INLINE Floats widen_bytes(const char *bytes);  // unsigned bytes, one for each lane

// Multiplies the 16-bit halves of each word, and adds both products to the sum or starts it anew.
INLINE void add_pairs(Words *sum, Words weights, Words x, bool starts);
#else  // NEON has no such instruction, and so has these passes of its own
INLINE void pass_of_16_bits(Pass pass, int count);
INLINE void pass_of_8_bits(Pass pass, int count);
#endif

// For each group, a tile has [2 vectors][minimum, scale] in bfloat16, then [4][2 vectors][4 bytes]
// with the group's first 16 inputs in the low halves of the bytes, and the others in the high.
INLINE void pass_of_4_bits(Pass pass, int count);

#if LANES == 16
INLINE void pass_of_mixed_bytes(Pass pass, int count);
INLINE void pass_of_bfloat16_pairs(Pass pass, int count);
#else  // no weights are packed for these
INLINE void pass_of_mixed_bytes(Pass pass, int count) {}
INLINE void pass_of_bfloat16_pairs(Pass pass, int count) {}
#endif

// The two bfloat16 numbers in each word.
INLINE Floats low_floats(Words pairs) { return (Floats)(pairs << 16); }
INLINE Floats high_floats(Words pairs) { return (Floats)(pairs & 0xffff0000); }

// A word of a row's integers, in every lane.
INLINE Words spread_word(const Row *row, int64_t index) {
#if LANES == 8
  Words words;  // `vpbroadcastd` would take one of Zen's arithmetic units
  __asm__("vbroadcastss %1, %0" : "=x"(words) : "m"(((const char(*)[4])row->values)[index]));
  return words;
#else
  uint32_t word;
  memcpy(&word, (const char *)row->values + 4 * index, sizeof word);
  return (Words){0} + word;
#endif
}

// To be called for each `count` vectors that a pass reads.
INLINE void prefetch(Pass *pass, int count) {
  UNROLL for (int bytes = 0; bytes < count * 4 * LANES; bytes += 64) {
    __builtin_prefetch(pass->ahead, 0, 2);
    pass->ahead += pass->stride;
  }
}

// The end of a row. Inlined into every pass, this loop would take a minute to compile.
__attribute__((noinline)) static void store_part(float *out, const float *bias, const float *residual,
                                                 Floats y, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    out[i] = y[i] + (bias ? bias[i] : 0) + (residual ? residual[i] : 0);
}

INLINE void store(const Pass *pass, int row, int half, Floats y) {
  const int64_t first = LANES * half, offset = row * pass->outputs + first;
  const float *bias = pass->bias, *residual = pass->residual;
  y *= pass->rows[row].scale;
  if (__builtin_expect(first + LANES > pass->outputs_left, 0)) {
    if (first < pass->outputs_left)
      store_part(pass->out + offset, bias ? bias + first : NULL, residual ? residual + offset : NULL,
                 y, pass->outputs_left - first);
    return;
  }
  if (bias) y += *(const Floats *)(bias + first);
  if (residual) y += *(const Floats *)(residual + offset);
  *(Floats *)(pass->out + offset) = y;
}

#define EACH_SUM(count) \
  UNROLL for (int row = 0; row < count; row++) UNROLL for (int half = 0; half < 2; half++)

// For each input, a tile has two vectors of float32, or one with both in bfloat16.
INLINE void pass_of_floats(Pass pass, int count, bool bfloat16) {
  const Words *weights = (const Words *)pass.tile;
  Floats sums[MOST_ROWS][2] = {0};
  const int step_bytes = (bfloat16 ? 4 : 8) * LANES;
  if (step_bytes < 64) pass.stride /= 64 / step_bytes;
  for (int64_t i = 0; i < pass.inputs; i++, weights += bfloat16 ? 1 : 2) {
    prefetch(&pass, bfloat16 ? 1 : 2);
    const Floats both[2] = {bfloat16 ? low_floats(weights[0]) : (Floats)weights[0],
                            bfloat16 ? high_floats(weights[0]) : (Floats)weights[1]};
    EACH_SUM(count) sums[row][half] += both[half] * ((const float *)pass.rows[row].values)[i];
  }
  EACH_SUM(count) store(&pass, row, half, sums[row][half]);
}

#if defined(__x86_64__)
// Adds a pair of each row's inputs, times their weights, to the sums.
INLINE void add_rows(Words sums[][2], const Row *rows, int count, int64_t pair, Words left,
                     Words right, bool starts) {
  UNROLL for (int row = 0; row < count; row++) {
    const Words x = spread_word(rows + row, pair);
    add_pairs(&sums[row][0], left, x, starts);
    add_pairs(&sums[row][1], right, x, starts);
  }
}

// A tile is [2 vectors of float scales][inputs / 2][2 vectors][2 weights].
INLINE void pass_of_16_bits(Pass pass, int count) {
  const Floats *scales = (const Floats *)pass.tile;
  const Words *weights = (const Words *)pass.tile + 2;
  Words sums[MOST_ROWS][2] = {0};
  for (int64_t pair = 0; pair < (pass.inputs + 1) / 2; pair++, weights += 2) {
    prefetch(&pass, 2);
    add_rows(sums, pass.rows, count, pair, weights[0], weights[1], false);
  }
  EACH_SUM(count) store(&pass, row, half, to_floats(sums[row][half]) * scales[half]);
}

// A tile is [2 vectors of float scales], and then for each group a byte for each output that
// multiplies its scale, and [16][2 vectors][2 weights].
INLINE void pass_of_8_bits(Pass pass, int count) {
  const Floats *scales = (const Floats *)pass.tile;
  const char *bytes = (const char *)(scales + 2);
  Floats totals[MOST_ROWS][2] = {0};
  for (int64_t first = 0; first < (pass.inputs + 1) / 2; first += GROUP / 2) {
    const char *multipliers = bytes;
    bytes += 2 * LANES;
    pass.ahead += pass.stride * 2 * LANES / 64;
    Words sums[MOST_ROWS][2] = {0};
    UNROLL for (int pair = 0; pair < GROUP / 2; pair++, bytes += 4 * LANES) {
      if (pair * 4 * LANES % 64 == 0) prefetch(&pass, 1);
      add_rows(sums, pass.rows, count, first + pair, widen_pairs(bytes),
               widen_pairs(bytes + 2 * LANES), pair == 0);
    }
    const Floats both[2] = {widen_bytes(multipliers), widen_bytes(multipliers + LANES)};
    EACH_SUM(count) totals[row][half] += to_floats(sums[row][half]) * both[half];
  }
  EACH_SUM(count) store(&pass, row, half, totals[row][half] * scales[half]);
}
#endif

// With the row count as a constant, the sums stay in registers.
static void run(const Pass *pass, int64_t rows) {
#define CASE(count)                                                                      \
  case count:                                                                            \
    if (count > MOST_ROWS) break;                                                        \
    if (pass->format == FLOAT32) pass_of_floats(*pass, count, false);                    \
    else if (pass->format == BFLOAT16) pass_of_floats(*pass, count, true);               \
    else if (pass->format == INT16) pass_of_16_bits(*pass, count);                       \
    else if (pass->format == INT8) pass_of_8_bits(*pass, count);                         \
    else if (pass->format == MIXED8) pass_of_mixed_bytes(*pass, count);                  \
    else if (pass->format == BFLOAT16_PAIRS) pass_of_bfloat16_pairs(*pass, count);       \
    else if (count <= MOST_4_BIT_ROWS) pass_of_4_bits(*pass, count);                     \
    break;
  switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
}
