// A product with 8- or 4-bit weights, for CPUs with AVX-512 VNNI. It reads each weight once, and
// folds in the small operations around it. The twin is `PlainQuantizedLinear`.
//
// Each input row is scaled to 16 bits and split into two signed bytes, which pass through the
// weights together. Reading the weights is what takes the time, so the second byte is nearly free,
// and it stops an outlier channel from rounding all the others to zero.
#include <stdbool.h>
#include <stdlib.h>

#include "simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>

int has_matmul(void) {
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw");
}

#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,prefer-vector-width=512")

#define TILE 32         // outputs whose weights lie together: two vectors
#define GROUP 32        // inputs that share a 4-bit scale; inputs are padded to whole groups
#define LARGEST 32639   // 127 * 256 + 127, the most that two signed bytes hold
#define LINE 64         // bytes
#define UNROLL _Pragma("GCC unroll 8")

// One input row, ready for integer products.
typedef struct {
  int8_t *digits;  // [inputs / 4][high, low][4]
  float *sums;     // of each group's integers
  float total;     // of all its integers
  float scale;     // of one integer step
} Row;

typedef struct {
  float *out;
  const float *addend;  // added to the result, with `addend_stride` between rows
  const Row *rows;
  int64_t outputs, groups, addend_stride;
} Product;

// `factors` are the columns' scales. With eps above 0 the row is RMS-normalised first.
static void prepare_row(Row *row, const float *x, const float *factors, int64_t inputs,
                        int64_t groups, float eps, bool gated) {
  float values[groups * GROUP], squares = 0, peak = 1e-30f;
  memcpy(values, x, inputs * sizeof *x);
  if (gated) {
#pragma omp simd
    for (int64_t i = 0; i < inputs; i++) {
      float power, rest = split_exp(-fabsf(x[i]), &power), small = power + power * rest;
      values[i] = x[i] * (x[i] > 0 ? 1 : small) / (1 + small) * x[inputs + i];
    }
  }
#pragma omp simd reduction(+ : squares) reduction(max : peak)
  for (int64_t i = 0; i < inputs; i++) {
    squares += values[i] * values[i];
    values[i] *= factors[i];
    peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
  }
  memset(values + inputs, 0, (groups * GROUP - inputs) * sizeof *x);
  row->scale = squares != squares ? NAN : peak / LARGEST;
  if (eps > 0) row->scale /= sqrtf(squares / inputs + eps);

  const __m512 steps = _mm512_set1_ps(LARGEST / peak);
  int64_t total = 0;
  for (int64_t group = 0; group < groups; group++) {
    __m512i sum = _mm512_setzero_si512();
    for (int64_t i = group * GROUP; i < (group + 1) * GROUP; i += 16) {
      const __m512i whole = _mm512_cvtps_epi32(_mm512_loadu_ps(values + i) * steps);
      const __m512i rounded_up = _mm512_add_epi32(whole, _mm512_set1_epi32(128));
      const __m128i high = _mm512_cvtepi32_epi8(_mm512_srai_epi32(rounded_up, 8));
      const __m128i low = _mm512_cvtepi32_epi8(whole);
      _mm_storeu_si128((__m128i *)(row->digits + 2 * i), _mm_unpacklo_epi32(high, low));
      _mm_storeu_si128((__m128i *)(row->digits + 2 * i + 16), _mm_unpackhi_epi32(high, low));
      sum = _mm512_add_epi32(sum, whole);
    }
    const int32_t group_sum = _mm512_reduce_add_epi32(sum);
    row->sums[group] = group_sum;
    total += group_sum;
  }
  row->total = total;
}

// Adds four inputs of each row, times their weights [2 vectors][16 outputs][4], to the sums.
INLINE void add_quad(__m512i sums[][2][2], const Row *rows, int count, int64_t quad,
                     const __m512i weights[2]) {
  UNROLL for (int row = 0; row < count; row++) {
    UNROLL for (int digit = 0; digit < 2; digit++) {
      int32_t four;
      memcpy(&four, rows[row].digits + 8 * quad + 4 * digit, sizeof four);
      const __m512i x = _mm512_set1_epi32(four);
      // As an intrinsic, GCC 12 would copy each sum to another register and back.
      UNROLL for (int half = 0; half < 2; half++)
          __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[row][digit][half]) : "v"(weights[half]), "v"(x));
    }
  }
}

INLINE void store(const Product *product, int64_t row, int64_t output, __m512 y) {
  const int64_t left = product->outputs - output;
  const __mmask16 mask = left >= 16 ? 0xffff : left <= 0 ? 0 : (1 << left) - 1;
  y *= product->rows[row].scale;
  if (product->addend)
    y += _mm512_maskz_loadu_ps(mask, product->addend + row * product->addend_stride + output);
  _mm512_mask_storeu_ps(product->out + row * product->outputs + output, mask, y);
}

// Each pass over a tile asks for its share of the memory that comes next, so that reading never
// stops while the later passes compute from the cache.
typedef struct {
  const char *next;
  int64_t stride;  // bytes for each line that the pass reads
} Prefetch;

INLINE void prefetch(Prefetch *ahead) {
  _mm_prefetch(ahead->next, _MM_HINT_T1);
  ahead->next += ahead->stride;
}

// A tile is [32 float scales][inputs / 4][32 outputs][4 bytes], each a weight plus 128.
INLINE void pass_of_8_bits(const Product *product, const char *tile, int64_t output, int64_t first,
                           int count, Prefetch ahead) {
  const Row *rows = product->rows + first;
  const __m512i *weights = (const __m512i *)tile + 2;
  __m512i sums[4][2][2] = {0};
  for (int64_t quad = 0; quad < product->groups * GROUP / 4; quad++, weights += 2) {
    prefetch(&ahead), prefetch(&ahead);
    add_quad(sums, rows, count, quad, (__m512i[]){weights[0], weights[1]});
  }
  UNROLL for (int row = 0; row < count; row++) {
    UNROLL for (int half = 0; half < 2; half++) {
      const __m512 high = _mm512_cvtepi32_ps(sums[row][0][half]);
      const __m512 y = high * 256 - 128 * rows[row].total + _mm512_cvtepi32_ps(sums[row][1][half]);
      store(product, first + row, output + 16 * half, y * ((const __m512 *)tile)[half]);
    }
  }
}

// For each group, a tile has [32 outputs][minimum, scale] in bfloat16, then [4][32 outputs][4 bytes]
// with the group's first 16 inputs in the low halves of the bytes, and the others in the high.
INLINE void pass_of_4_bits(const Product *product, const char *tile, int64_t output, int64_t first,
                           int count, Prefetch ahead) {
  const Row *rows = product->rows + first;
  const __m512i *line = (const __m512i *)tile, nibble = _mm512_set1_epi8(15);
  __m512 totals[4][2] = {0};
  for (int64_t group = 0; group < product->groups; group++, line += 10) {
    __m512i sums[4][2][2] = {0};
    prefetch(&ahead), prefetch(&ahead);
    UNROLL for (int quad = 0; quad < 4; quad++) {
      const __m512i left = line[2 + 2 * quad], right = line[3 + 2 * quad];
      prefetch(&ahead), prefetch(&ahead);
      add_quad(sums, rows, count, 8 * group + quad, (__m512i[]){left & nibble, right & nibble});
      add_quad(sums, rows, count, 8 * group + 4 + quad,
               (__m512i[]){left >> 4 & nibble, right >> 4 & nibble});
    }
    UNROLL for (int half = 0; half < 2; half++) {
      const __m512 minimum = (__m512)_mm512_slli_epi32(line[half], 16);
      const __m512 scale = (__m512)(line[half] & _mm512_set1_epi32(0xffff0000));
      UNROLL for (int row = 0; row < count; row++) {
        const __m512i high = _mm512_slli_epi32(sums[row][0][half], 8);
        totals[row][half] += _mm512_cvtepi32_ps(_mm512_add_epi32(high, sums[row][1][half])) * scale;
        totals[row][half] += minimum * rows[row].sums[group];
      }
    }
  }
  UNROLL for (int row = 0; row < count; row++) {
    UNROLL for (int half = 0; half < 2; half++)
        store(product, first + row, output + 16 * half, totals[row][half]);
  }
}

// With the row count as a constant, the sums stay in registers.
static void pass(const Product *product, int64_t bits, const char *tile, int64_t output,
                 int64_t first, int64_t count, Prefetch ahead) {
#define CASE(rows)                                                          \
  case rows:                                                                \
    if (bits == 8) pass_of_8_bits(product, tile, output, first, rows, ahead); \
    else pass_of_4_bits(product, tile, output, first, rows, ahead);           \
    break;
  switch (count) { CASE(1) CASE(2) CASE(3) CASE(4) }
}

void matmul(float *out,       // [rows, outputs]
            const float *x,   // [rows, inputs], or if gated, [rows, gate and value, inputs]
            const char *tiles, const float *factors, const float *addend, int64_t addend_stride,
            int64_t rows, int64_t inputs, int64_t outputs, int64_t bits, int64_t gated, double eps,
            int64_t threads) {
  const int64_t groups = (inputs + GROUP - 1) / GROUP, passes = (rows + 3) / 4;
  const int64_t tile_bytes = LINE * (bits == 8 ? 2 + 16 * groups : 10 * groups);
  const int64_t row_bytes = groups * (2 * GROUP + sizeof(float));
  Row *prepared = malloc(rows * (sizeof(Row) + row_bytes));
  if (!prepared) abort();
  const Product product = {out, addend, prepared, outputs, groups, addend_stride};
#pragma omp parallel num_threads(threads) if (passes * tile_bytes * outputs > TILE << 16)
  {
#pragma omp for
    for (int64_t row = 0; row < rows; row++) {
      prepared[row].digits = (int8_t *)(prepared + rows) + row * row_bytes;
      prepared[row].sums = (float *)(prepared[row].digits + groups * 2 * GROUP);
      prepare_row(prepared + row, x + (row * inputs << gated), factors, inputs, groups, eps, gated);
    }
#pragma omp for schedule(guided, 4) nowait
    for (int64_t output = 0; output < outputs; output += TILE) {
      const char *tile = tiles + output / TILE * tile_bytes;
      const char *next = tile + (passes > 1 ? tile_bytes : PREFETCH_BYTES);
      for (int64_t index = 0; index < passes; index++) {
        const Prefetch ahead = {next + index * tile_bytes / passes, (LINE + passes - 1) / passes};
        const int64_t first = 4 * index;
        pass(&product, bits, tile, output, first, rows - first < 4 ? rows - first : 4, ahead);
      }
    }
  }
  free(prepared);
}

#else
int has_matmul(void) { return 0; }
#endif
