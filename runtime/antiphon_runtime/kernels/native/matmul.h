// The matrix product's interface, and what `matmul.c` shares with each instruction set's code.
#pragma once

#include <stdbool.h>

#include "simd.h"

#define GROUP 32  // inputs that share a scale in 8 and 4 bits, whose rows are padded to whole groups
#define MIXED_GROUP 64  // the same in MIXED8, which needs VNNI, and whose rows are whole groups

// The formats of weights. BFLOAT16 meets float inputs, and BFLOAT16_PAIRS inputs of its own type.
enum { FLOAT32, BFLOAT16, INT16, INT8, INT4, MIXED8, BFLOAT16_PAIRS };
enum { NO_ACTIVATION, GATED_SILU, ELU };  // a gated row is [gate, value]

// Packed weights. A tile holds those of two vectors of outputs; see `matmul_passes.h`.
typedef struct {
  const char *tiles;
  const float *bias;  // or null
  int64_t inputs, outputs, format, lanes, tile_bytes;
} Matrix;

// Multiplies the windows of x, which are `hop` apart. A plain matrix has one for each signal.
// Each window is first activated, then RMS-normalised if `eps` is above 0, then scaled by `factors`.
void multiply(float *out,      // [signals * windows, outputs]
              const float *x,  // [signals, width]
              const Matrix *matrix,
              const float *factors,   // [inputs], or null
              const float *residual,  // added to the result, or null
              int64_t signals, int64_t width, int64_t windows, int64_t hop, int64_t activation,
              double eps, int64_t threads);

// One input row, ready for the products.
typedef struct {
  const void *values;  // floats, 16-bit numbers, the digits of `write_digits`, or `MixedGroup`s
  float *sums;         // of each group's integers, for 4-bit weights
  float scale;         // by which its products are multiplied
} Row;

// Inputs after a Hadamard transform, in 8 bits.
typedef struct {
  int8_t integers[MIXED_GROUP];
  int32_t offset;  // -128 times their sum, which makes up for weights that are stored unsigned
  float scale;
} MixedGroup;

// A few rows against one tile.
typedef struct {
  const char *tile;
  const Row *rows;
  int64_t inputs, format;
  float *out;                   // these three start at the tile's first output, and the first row
  const float *bias, *residual;
  int64_t outputs, outputs_left;  // in a whole row, and from the tile's first
  // Each pass over a tile asks for its share of the memory that comes next, so that reading never
  // stops while the later passes compute from the cache.
  const char *ahead;
  int64_t stride;  // of `ahead`, for each 64 bytes that the pass reads
} Pass;

typedef struct {
  int64_t most_rows, most_4_bit_rows;  // in a pass: their sums must fit in the registers
  int64_t prefetch_bytes;              // how far ahead a tile's only pass asks for memory
  // Rounds values * steps to 16 bits, as two signed bytes: four inputs are [high, low][4].
  void (*write_digits)(int8_t *digits, float *sums, const float *values, float steps, int64_t groups);
  void (*run)(const Pass *pass, int64_t rows);
  bool has_digits_for_8_bits;  // 4-bit weights always meet digits
  void (*write_mixed)(MixedGroup *groups, const float *values, int64_t count);
} InstructionSet;

extern const InstructionSet avx2, avx512, neon;
