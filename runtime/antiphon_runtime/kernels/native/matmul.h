// What `matmul.c` shares with the code for each instruction set.
#pragma once

#include <stdbool.h>

#include "simd.h"

#define GROUP 32       // inputs that share a 4-bit scale; integer inputs are padded to whole groups
#define LARGEST 32639  // 127 * 256 + 127, the most that two signed bytes hold

// One input row, ready for the products.
typedef struct {
  const float *values;  // for float weights
  int8_t *digits;       // for integer weights: 8 bytes for every four inputs
  float *sums;          // of each group's integers
  float total;          // of all its integers
  float scale;          // by which its products are multiplied
} Row;

typedef struct {
  float *out;
  const float *addend;  // added to the result, with `addend_stride` between rows
  const Row *rows;
  int64_t inputs, outputs, groups, bits, addend_stride;
} Product;

// A few rows against one tile, which holds the weights of two vectors of outputs.
typedef struct {
  const char *tile;
  int64_t output, first_row;
  // Each pass over a tile asks for its share of the memory that comes next, so that reading never
  // stops while the later passes compute from the cache.
  const char *ahead;
  int64_t stride;  // of `ahead`, for each 64 bytes that the pass reads
} Pass;

typedef struct {
  int64_t float_rows, integer_rows;  // the most in a pass: their sums must fit in the registers
  int64_t prefetch_bytes;            // how far ahead a tile's only pass asks for memory
  // Rounds values * steps to 16 bits, and fills in the row's digits and sums.
  void (*write_digits)(Row *row, const float *values, float steps, int64_t groups, int64_t bits);
  void (*run)(const Product *product, Pass pass, int64_t rows);
} InstructionSet;

extern const InstructionSet avx2, avx512;
