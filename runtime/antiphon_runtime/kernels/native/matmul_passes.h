// The parts of a pass that differ only in the width of a vector. Define LANES first.
#include "matmul.h"

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));

// The two bfloat16 numbers in each word.
INLINE Floats low_floats(Words pairs) { return (Floats)(pairs << 16); }
INLINE Floats high_floats(Words pairs) { return (Floats)(pairs & 0xffff0000); }

// One of the two words that hold a row's four inputs.
INLINE int32_t digit_word(const Row *row, int64_t quad, int index) {
  int32_t word;
  memcpy(&word, row->digits + 8 * quad + 4 * index, sizeof word);
  return word;
}

// To be called for each `count` vectors that a pass reads.
INLINE void prefetch(Pass *pass, int count) {
  UNROLL for (int bytes = 0; bytes < count * 4 * LANES; bytes += 64) {
    __builtin_prefetch(pass->ahead, 0, 2);
    pass->ahead += pass->stride;
  }
}

// The end of a row. Inlined into every pass, this loop would take a minute to compile.
__attribute__((noinline, cold)) static void store_part(float *out, const float *addend, Floats y,
                                                       int64_t count) {
  for (int64_t i = 0; i < count; i++) out[i] = y[i] + (addend ? addend[i] : 0);
}

INLINE void store(const Product *product, const Pass *pass, int row, int half, Floats y) {
  const int64_t index = pass->first_row + row, output = pass->output + LANES * half;
  const float *addend = product->addend;
  if (addend) addend += index * product->addend_stride + output;
  float *out = product->out + index * product->outputs + output;
  y *= product->rows[index].scale;
  if (output + LANES > product->outputs) store_part(out, addend, y, product->outputs - output);
  else *(Floats *)out = addend ? y + *(const Floats *)addend : y;
}

// For each input, a tile has two vectors of float32, or one with both in bfloat16.
INLINE void pass_of_floats(const Product *product, Pass pass, int count, bool bfloat16) {
  const Row *rows = product->rows + pass.first_row;
  const Words *weights = (const Words *)pass.tile;
  Floats sums[8][2] = {0};
  if (bfloat16 && LANES == 8) pass.stride /= 2;  // a step reads half a line
  for (int64_t i = 0; i < product->inputs; i++, weights += bfloat16 ? 1 : 2) {
    prefetch(&pass, bfloat16 ? 1 : 2);
    const Floats left = bfloat16 ? low_floats(weights[0]) : (Floats)weights[0];
    const Floats right = bfloat16 ? high_floats(weights[0]) : (Floats)weights[1];
    UNROLL for (int row = 0; row < count; row++) {
      sums[row][0] += left * rows[row].values[i];
      sums[row][1] += right * rows[row].values[i];
    }
  }
  UNROLL for (int row = 0; row < count; row++) {
    UNROLL for (int half = 0; half < 2; half++) store(product, &pass, row, half, sums[row][half]);
  }
}

// A tile is [2 vectors of float scales][inputs / 4][2 vectors][4 bytes], each a weight plus 128.
INLINE void pass_of_8_bits(const Product *product, Pass pass, int count);

// For each group, a tile has [2 vectors][minimum, scale] in bfloat16, then [4][2 vectors][4 bytes]
// with the group's first 16 inputs in the low halves of the bytes, and the others in the high.
INLINE void pass_of_4_bits(const Product *product, Pass pass, int count);

// With the row count as a constant, the sums stay in registers.
static void run(const Product *product, Pass pass, int64_t rows) {
#define CASE(count)                                                                     \
  case count:                                                                           \
    if (count > FLOAT_ROWS) break;                                                      \
    if (product->bits == 32) pass_of_floats(product, pass, count, false);               \
    if (product->bits == 16) pass_of_floats(product, pass, count, true);                \
    if (product->bits == 8 && count <= INTEGER_ROWS) pass_of_8_bits(product, pass, count); \
    if (product->bits == 4 && count <= INTEGER_ROWS) pass_of_4_bits(product, pass, count); \
    break;
  switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
}
