// Residual vector quantisation: finds the nearest centroid in each of a chain of codebooks. The
// reference is `PlainSearch`.
//
// Every centroid is scored with its 8-bit copy, which is a quarter of the reading. The rounding
// can move a score only so far, so the few centroids that may still be the nearest are then
// measured exactly.
#include <math.h>
#include <stdlib.h>

#include "matmul.h"
#include "tasks.h"

#define SHARED_ROWS 8  // the fewest that are worth a second thread

// One codebook's turn.
typedef struct {
  int64_t *codes;          // [rows]
  float *residuals;        // [rows, dim]
  const float *scores;     // [rows, size]
  const float *centroids;  // [size, dim]
  const float *slack;      // [size]: the most that a score is off, for a vector of length 1
  int64_t size, dim;
} Job;

// Maps floats to integers in the same order, and back. Every compiler vectorises their maximum.
INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

INLINE void choose(const Job *job, int64_t row) {
  const int64_t size = job->size, dim = job->dim;
  const float *scores = job->scores + row * size;
  float *x = job->residuals + row * dim;
  const float length = sqrtf(sum_of_squares(x, dim));

  int32_t highest = INT32_MIN;
  for (int64_t i = 0; i < size; i++) {
    const int32_t least = ordered(bits_of_float(scores[i] - length * job->slack[i]));
    highest = least > highest ? least : highest;
  }
  const float sure_score = float_from_bits(ordered(highest));  // which the nearest must reach

  int64_t nearest = 0;
  double shortest = INFINITY;
  for (int64_t i = 0; i < size; i++) {
    if (scores[i] + length * job->slack[i] < sure_score) continue;
    const float *centroid = job->centroids + i * dim;
    double distance = 0;
#pragma omp simd reduction(+ : distance)
    for (int64_t j = 0; j < dim; j++) {
      const double difference = (double)x[j] - centroid[j];
      distance += difference * difference;
    }
    if (distance < shortest) shortest = distance, nearest = i;
  }
  job->codes[row] = nearest;
  for (int64_t j = 0; j < dim; j++) x[j] -= job->centroids[nearest * dim + j];
}
FOR_EACH_CPU(choose)

void find_codes(int64_t *codes,                // [codebooks, rows]
                float *residuals,              // [rows, dim]: the vectors, and then what is left
                const Matrix *const *scorers,  // [codebooks]
                const float *centroids,        // [codebooks, size, dim]
                const float *slack,            // [codebooks, size]
                int64_t rows, int64_t codebooks, int64_t threads) {
  const int64_t size = scorers[0]->outputs, dim = scorers[0]->inputs;
  float *scores = malloc((rows * size + 1) * sizeof *scores);
  if (!scores) abort();
  for (int64_t book = 0; book < codebooks; book++) {
    multiply(scores, residuals, scorers[book], NULL, NULL, rows, dim, 1, 0, NO_ACTIVATION, 0, threads);
    const Job job = {codes + book * rows, residuals, scores, centroids + book * size * dim,
                     slack + book * size, size,      dim};
    run_tasks(BEST(choose), &job, rows, rows < SHARED_ROWS ? 1 : threads);
  }
  free(scores);
}
