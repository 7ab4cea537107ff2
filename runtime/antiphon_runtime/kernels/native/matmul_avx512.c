// The passes with AVX-512 VNNI, and with its bfloat16 instructions.
#if defined(__x86_64__)
#include <immintrin.h>

#include "matmul.h"

BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")

#define LANES 16
#define MOST_ROWS 8
#define MOST_4_BIT_ROWS 4
#include "matmul_passes.h"

INLINE Words widen_pairs(const char *bytes) {
  return (Words)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)bytes));
}

INLINE Floats widen_bytes(const char *bytes) {
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes)));
}

INLINE Floats to_floats(Words integers) { return _mm512_cvtepi32_ps((__m512i)integers); }

// With the intrinsics of this and `vpdpbusd`, GCC would copy each sum to another register and back.
INLINE void add_pairs(Words *sum, Words weights, Words x, bool starts) {
  if (starts) *sum = (Words)_mm512_madd_epi16((__m512i)weights, (__m512i)x);
  else __asm__("vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(weights), "v"(x));
}

static void write_digits(int8_t *digits, float *sums, const float *values, float steps,
                         int64_t groups) {
  for (int64_t group = 0; group < groups; group++) {
    __m512i sum = _mm512_setzero_si512();
    for (int64_t i = group * GROUP; i < (group + 1) * GROUP; i += LANES) {
      const __m512i whole = _mm512_cvtps_epi32(_mm512_loadu_ps(values + i) * steps);
      const __m512i rounded_up = _mm512_add_epi32(whole, _mm512_set1_epi32(128));
      const __m128i high = _mm512_cvtepi32_epi8(_mm512_srai_epi32(rounded_up, 8));
      const __m128i low = _mm512_cvtepi32_epi8(whole);
      _mm_storeu_si128((__m128i *)(digits + 2 * i), _mm_unpacklo_epi32(high, low));
      _mm_storeu_si128((__m128i *)(digits + 2 * i + 16), _mm_unpackhi_epi32(high, low));
      sum = _mm512_add_epi32(sum, whole);
    }
    sums[group] = _mm512_reduce_add_epi32(sum);
  }
}

// Adds four inputs of each row, times their weights [2 vectors][4 bytes], to the sums.
INLINE void add_quad(__m512i sums[][2][2], const Row *rows, int count, int64_t quad,
                     const __m512i weights[2]) {
  UNROLL for (int row = 0; row < count; row++) {
    UNROLL for (int digit = 0; digit < 2; digit++) {
      const Words x = spread_word(rows + row, 2 * quad + digit);
      UNROLL for (int half = 0; half < 2; half++)
          __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[row][digit][half]) : "v"(weights[half]), "v"(x));
    }
  }
}

INLINE void pass_of_4_bits(Pass pass, int count) {
  const Row *rows = pass.rows;
  const __m512i *line = (const __m512i *)pass.tile, nibble = _mm512_set1_epi8(15);
  Floats totals[MOST_4_BIT_ROWS][2] = {0};
  for (int64_t group = 0; group * GROUP < pass.inputs; group++, line += 10) {
    __m512i sums[MOST_4_BIT_ROWS][2][2] = {0};
    prefetch(&pass, 2);
    UNROLL for (int quad = 0; quad < 4; quad++) {
      const __m512i left = line[2 + 2 * quad], right = line[3 + 2 * quad];
      prefetch(&pass, 2);
      add_quad(sums, rows, count, 8 * group + quad, (__m512i[]){left & nibble, right & nibble});
      add_quad(sums, rows, count, 8 * group + 4 + quad,
               (__m512i[]){left >> 4 & nibble, right >> 4 & nibble});
    }
    UNROLL for (int half = 0; half < 2; half++) {
      const Floats minimum = low_floats((Words)line[half]), scale = high_floats((Words)line[half]);
      UNROLL for (int row = 0; row < count; row++) {
        const __m512i high = _mm512_slli_epi32(sums[row][0][half], 8);
        totals[row][half] += _mm512_cvtepi32_ps(_mm512_add_epi32(high, sums[row][1][half])) * scale;
        totals[row][half] += minimum * rows[row].sums[group];
      }
    }
  }
  EACH_SUM(count) store(&pass, row, half, totals[row][half]);
}

// The Hadamard transform of a group, times 8.
INLINE void mix_group(__m512 x[4]) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  UNROLL for (int apart = 1; apart < LANES; apart *= 2) {
    const __m512i bit = _mm512_set1_epi32(apart);
    UNROLL for (int i = 0; i < 4; i++) {
      const __m512 partner = _mm512_permutexvar_ps(lanes ^ bit, x[i]);
      x[i] = _mm512_mask_sub_ps(x[i] + partner, _mm512_test_epi32_mask(lanes, bit), partner, x[i]);
    }
  }
  const __m512 a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
  x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
}

static void write_mixed(MixedGroup *groups, const float *values, int64_t count) {
  for (MixedGroup *group = groups; group < groups + count; group++, values += MIXED_GROUP) {
    __m512 x[4], peaks = _mm512_set1_ps(1e-30f);
    UNROLL for (int i = 0; i < 4; i++) x[i] = _mm512_loadu_ps(values + i * LANES);
    mix_group(x);
    UNROLL for (int i = 0; i < 4; i++) peaks = _mm512_max_ps(peaks, _mm512_abs_ps(x[i]));
    const float peak = _mm512_reduce_max_ps(peaks);
    __m512i sum = _mm512_setzero_si512();
    UNROLL for (int i = 0; i < 4; i++) {
      const __m512i whole = _mm512_cvtps_epi32(x[i] * (127 / peak));
      _mm_storeu_si128((__m128i *)group->integers + i, _mm512_cvtepi32_epi8(whole));
      sum = _mm512_add_epi32(sum, whole);
    }
    group->offset = -128u * _mm512_reduce_add_epi32(sum);
    group->scale = peak / (8 * 127);
  }
}

// For each group, a tile has a vector with both scales in bfloat16, then [16][2 vectors][4 weights],
// each plus 128.
INLINE void pass_of_mixed_bytes(Pass pass, int count) {
  const Words *line = (const Words *)pass.tile;
  Floats totals[MOST_ROWS][2] = {0};
  for (int64_t group = 0; group < pass.inputs / MIXED_GROUP; group++) {
    const MixedGroup *x[MOST_ROWS];
    UNROLL for (int row = 0; row < count; row++)
        x[row] = (const MixedGroup *)pass.rows[row].values + group;
    const Words *scales = line++;
    prefetch(&pass, 1);
    Words sums[MOST_ROWS][2];
    EACH_SUM(count) sums[row][half] = (Words){0} + (uint32_t)x[row]->offset;
    UNROLL for (int quad = 0; quad < MIXED_GROUP / 4; quad++, line += 2) {
      prefetch(&pass, 2);
      EACH_SUM(count) {
        const Words four = spread_word(&(Row){x[row]->integers}, quad);
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[row][half]) : "v"(line[half]), "v"(four));
      }
    }
    const Floats both[2] = {low_floats(*scales), high_floats(*scales)};
    EACH_SUM(count) totals[row][half] += to_floats(sums[row][half]) * (both[half] * x[row]->scale);
  }
  EACH_SUM(count) store(&pass, row, half, totals[row][half]);
}

// A tile is [inputs / 2][2 vectors][2 weights].
INLINE void pass_of_bfloat16_pairs(Pass pass, int count) {
  const Words *weights = (const Words *)pass.tile;
  Floats sums[MOST_ROWS][2] = {0};
  for (int64_t pair = 0; pair < (pass.inputs + 1) / 2; pair++, weights += 2) {
    prefetch(&pass, 2);
    EACH_SUM(count) {
      const Words x = spread_word(pass.rows + row, pair);
      __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums[row][half]) : "v"(weights[half]), "v"(x));
    }
  }
  EACH_SUM(count) store(&pass, row, half, sums[row][half]);
}

END_TARGET

const InstructionSet avx512 = {MOST_ROWS, MOST_4_BIT_ROWS, 8192, write_digits, run,
                               .write_mixed = write_mixed};
#endif
