// What the kernels share. Most are plain loops, written so that the compiler can vectorise them.
#pragma once

#include <stdint.h>
#include <string.h>

#define ROUNDER 12582912.0f  // adding 1.5 * 2^23 leaves an integer in the low bits
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

// One copy of the function for each generation of x86; the loader picks the best that runs.
#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_EACH_CPU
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
