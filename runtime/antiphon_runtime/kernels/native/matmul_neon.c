// The integer passes with NEON's dot products, which multiply four signed bytes in each lane. So
// inputs are two digits for 8-bit weights as well as for 4-bit ones.
#if defined(__aarch64__)
#include <arm_neon.h>

#include "matmul.h"

#if defined(__clang__)
BEGIN_TARGET("dotprod")
#else
BEGIN_TARGET("+dotprod")
#endif

#define LANES 4
#define MOST_ROWS 8
#define MOST_4_BIT_ROWS 8
#include "matmul_passes.h"

#define QUADS (GROUP / 4)  // of inputs, in a group

INLINE Floats to_floats(Words integers) { return vcvtq_f32_s32((int32x4_t)integers); }

// A tile is [2 vectors of float scales][inputs / 2][2 vectors][2 weights].
INLINE void pass_of_16_bits(Pass pass, int count) {
  const Floats *scales = (const Floats *)pass.tile;
  const int16_t *weights = (const int16_t *)(scales + 2);
  int32x4_t sums[MOST_ROWS][2] = {0};
  pass.stride /= 2;  // a step reads half a line
  for (int64_t pair = 0; pair < (pass.inputs + 1) / 2; pair++, weights += 4 * LANES) {
    prefetch(&pass, 2);
    const int16x8x2_t by_input = vld2q_s16(weights);
    const int16x8_t first = by_input.val[0], second = by_input.val[1];
    UNROLL for (int row = 0; row < count; row++) {
      const int16x8_t x = (int16x8_t)spread_word(pass.rows + row, pair);
      sums[row][0] = vmlal_laneq_s16(sums[row][0], vget_low_s16(first), x, 0);
      sums[row][0] = vmlal_laneq_s16(sums[row][0], vget_low_s16(second), x, 1);
      sums[row][1] = vmlal_high_laneq_s16(sums[row][1], first, x, 0);
      sums[row][1] = vmlal_high_laneq_s16(sums[row][1], second, x, 1);
    }
  }
  EACH_SUM(count) store(&pass, row, half, to_floats((Words)sums[row][half]) * scales[half]);
}

static void write_digits(int8_t *digits, float *sums, const float *values, float steps,
                         int64_t groups) {
  for (int64_t group = 0; group < groups; group++) {
    int32x4_t sum = {0};
    for (int64_t i = group * GROUP; i < (group + 1) * GROUP; i += 4) {
      const int32x4_t whole = vcvtnq_s32_f32(vld1q_f32(values + i) * steps);
      const int16x4_t high = vrshrn_n_s32(whole, 8), low = vmovn_s32(whole);
      vst1_s8(digits + 2 * i, vmovn_s16(vcombine_s16(high, low)));
      sum += whole;
    }
    sums[group] = vaddvq_s32(sum);
  }
}

// Before version 16, clang has this intrinsic only where a whole file is built for it.
#define ADD_DOT(sum, weights, digits, word) \
  __asm__("sdot %0.4s, %1.16b, %2.4b[" #word "]" : "+w"(sum) : "w"(weights), "w"(digits))

// The products of one group of a row with its weights, which take up half of the registers. The
// rows of a pass therefore go one at a time.
INLINE void multiply_group(Floats products[2], int8x16_t weights[QUADS][2], const Row *row,
                           int64_t group) {
  const int8_t *digits = (const int8_t *)row->values + 2 * GROUP * group;
  Words high[2] = {0}, low[2] = {0};
  UNROLL for (int quad = 0; quad < QUADS; quad += 2) {
    const int8x16_t x = vld1q_s8(digits + 8 * quad);
    UNROLL for (int half = 0; half < 2; half++) {
      ADD_DOT(high[half], weights[quad][half], x, 0);
      ADD_DOT(low[half], weights[quad][half], x, 1);
      ADD_DOT(high[half], weights[quad + 1][half], x, 2);
      ADD_DOT(low[half], weights[quad + 1][half], x, 3);
    }
  }
  UNROLL for (int half = 0; half < 2; half++)
      products[half] = to_floats((high[half] << 8) + low[half]);
}

// A tile is [2 vectors of float scales], and then for each group a byte for each output that
// multiplies its scale, and [8][2 vectors][4 weights].
INLINE void pass_of_8_bits(Pass pass, int count) {
  const Floats *scales = (const Floats *)pass.tile;
  const int8_t *bytes = (const int8_t *)(scales + 2);
  Floats totals[MOST_ROWS][2] = {0};
  for (int64_t group = 0; group * GROUP < pass.inputs; group++) {
    const uint16x8_t both = vmovl_u8(vld1_u8((const uint8_t *)bytes));
    const Floats multipliers[2] = {vcvtq_f32_u32(vmovl_u16(vget_low_u16(both))),
                                   vcvtq_f32_u32(vmovl_high_u16(both))};
    bytes += 2 * LANES;
    pass.ahead += pass.stride * 2 * LANES / 64;
    prefetch(&pass, 2 * QUADS);
    int8x16_t weights[QUADS][2];
    UNROLL for (int i = 0; i < 2 * QUADS; i++, bytes += 16) weights[i / 2][i % 2] = vld1q_s8(bytes);
#pragma GCC unroll 1
    for (int row = 0; row < count; row++) {
      Floats products[2];
      multiply_group(products, weights, pass.rows + row, group);
      UNROLL for (int half = 0; half < 2; half++)
          totals[row][half] += products[half] * multipliers[half];
    }
  }
  EACH_SUM(count) store(&pass, row, half, totals[row][half] * scales[half]);
}

INLINE void pass_of_4_bits(Pass pass, int count) {
  const Words *line = (const Words *)pass.tile;
  Floats totals[MOST_4_BIT_ROWS][2] = {0};
  pass.stride = pass.stride * 5 / 6;  // a group is two and a half lines, and asks for three
  for (int64_t group = 0; group * GROUP < pass.inputs; group++, line += 10) {
    prefetch(&pass, 10);
    int8x16_t weights[QUADS][2];
    UNROLL for (int i = 0; i < QUADS; i++) {
      const uint8x16_t both = (uint8x16_t)line[2 + i];
      weights[i / 2][i % 2] = (int8x16_t)(both & 15);
      weights[QUADS / 2 + i / 2][i % 2] = (int8x16_t)(both >> 4);
    }
#pragma GCC unroll 1
    for (int row = 0; row < count; row++) {
      Floats products[2];
      multiply_group(products, weights, pass.rows + row, group);
      UNROLL for (int half = 0; half < 2; half++) {
        totals[row][half] += products[half] * high_floats(line[half]);
        totals[row][half] += low_floats(line[half]) * pass.rows[row].sums[group];
      }
    }
  }
  EACH_SUM(count) store(&pass, row, half, totals[row][half]);
}

END_TARGET

const InstructionSet neon = {MOST_ROWS, MOST_4_BIT_ROWS, 2048, write_digits, run,
                             .has_digits_for_8_bits = true};
#endif
