// What the kernels share. Most are plain loops, written so that the compiler can vectorise them.
#pragma once

#include <stdint.h>
#include <string.h>

#define ROUNDER 12582912.0f  // adding 1.5 * 2^23 leaves an integer in the low bits
#define INLINE static inline __attribute__((always_inline))

// UNROLL is for a loop with a small, constant count. The functions between BEGIN_TARGET and
// END_TARGET may use the instructions that it names.
#define PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define UNROLL PRAGMA(clang loop unroll(full))
#define BEGIN_TARGET(features) \
  PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define UNROLL PRAGMA(GCC unroll 16)
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

INLINE float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

INLINE uint32_t bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// The nearest, with ties to even.
INLINE uint16_t bfloat16_of_float(float value) {
  const uint32_t bits = bits_of_float(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The largest magnitude, or a tiny number in place of 0. The bits of magnitudes compare as the
// magnitudes do, and unlike floats, every compiler vectorises their maximum.
INLINE float peak_of(const float *x, int64_t count) {
  int32_t peak = bits_of_float(1e-30f);
  for (int64_t i = 0; i < count; i++) {
    const int32_t magnitude = bits_of_float(x[i]) & INT32_MAX;
    peak = magnitude > peak ? magnitude : peak;
  }
  return float_from_bits(peak);
}

// Several vectors of sums, as one would wait for each addition to finish.
INLINE float sum_of_squares(const float *x, int64_t count) {
  float sums[32] = {0}, total = 0;
  int64_t done = 0;
  for (; done + 32 <= count; done += 32) {
#pragma omp simd
    for (int i = 0; i < 32; i++) sums[i] += x[done + i] * x[done + i];
  }
#pragma omp simd reduction(+ : total)
  for (int i = 0; i < 32; i++) total += sums[i];
  for (; done < count; done++) total += x[done] * x[done];
  return total;
}

// For x <= 0, writes e^x as power * (1 + rest) with power = 2^n, and returns rest. The two parts
// also give e^x - 1 without cancellation. libm's functions would not vectorise.
INLINE float split_exp(float x, float *power) {
  x = x < -87.0f ? -87.0f : x;
  float shifted = x * 1.44269504f + ROUNDER;
  float n = shifted - ROUNDER;
  float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, with ln 2 in two parts
  *power = float_from_bits((bits_of_float(shifted) + 127) << 23);
  float high_terms = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  return r + r * r * (1.0f / 2 + r * (1.0f / 6 + r * high_terms));
}

INLINE float elu(float x) {
  float power, rest = split_exp(x > 0 ? 0 : x, &power);
  return x > 0 ? x : power * rest + (power - 1);
}

INLINE float silu(float x) {
  float power, rest = split_exp(x > 0 ? -x : x, &power), small = power + power * rest;
  return x * (x > 0 ? 1 : small) / (1 + small);
}
