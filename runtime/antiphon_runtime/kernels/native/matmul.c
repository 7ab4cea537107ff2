// A matrix product with float or integer weights. It reads each weight once, and folds in the small
// operations around it. The references are `PlainLinear` and `PlainQuantizedLinear`.
//
// For integer weights each input row is scaled to 16 bits. Reading the weights is what takes the
// time, so the second byte is nearly free, and it stops an outlier channel from rounding all the
// others to zero. With VNNI, though, bytes multiply twice as fast. So there the MIXED8 format spreads
// any outlier over its group, after which 8 bits are enough. Its reference is `PlainMixedLinear`.
#include "matmul.h"

#include <math.h>
#include <stdlib.h>

#include "tasks.h"

#define LINE 64                 // bytes
#define BLOCK_ROWS 96           // that stay in the cache while every tile passes
#define SHARED_BYTES (1 << 16)  // the least reading of weights that is worth a second thread
#define BLOCKS_FOR_A_THREAD 4   // with this many each, threads share out blocks and not tiles
#define LARGEST 32639           // 127 * 256 + 127, the most that two signed bytes hold

// `matmul_lanes` is the floats in the widest vector that this CPU has passes for, or 0.
#if defined(__x86_64__)
int matmul_lanes(void) { return HAS_AVX512 && HAS("avx512vnni") ? 16 : HAS_AVX2 ? 8 : 0; }
#define SET_FOR(lanes) ((lanes) == 16 ? &avx512 : &avx2)

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
int matmul_lanes(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 4 : 0; }
#define SET_FOR(lanes) &neon

#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
int matmul_lanes(void) {
  int has_dot_products = 0;
  size_t size = sizeof has_dot_products;
  sysctlbyname("hw.optional.arm.FEAT_DotProd", &has_dot_products, &size, NULL, 0);
  return has_dot_products ? 4 : 0;
}
#define SET_FOR(lanes) &neon

#else
int matmul_lanes(void) { return 0; }
#define SET_FOR(lanes) NULL
#endif

// Whether this CPU has a pass for BFLOAT16_PAIRS.
int multiplies_bfloat16(void) {
#if defined(__x86_64__)
  return matmul_lanes() == 16 && HAS("avx512bf16");
#else
  return false;
#endif
}

typedef struct {
  float *out;
  const float *x, *factors, *residual;
  const Matrix *matrix;
  const InstructionSet *set;
  int64_t width, windows, hop, activation;
  float eps;
  int64_t rows, blocks, tiles, groups;
  int64_t room;   // the bytes that one prepared row takes; 0 if it is read in place
  Row *prepared;  // every row, if the threads share out tiles
} Job;

// The row's inputs, which are written to `values` if they differ from x. Sets the norm's scale.
INLINE const float *activate(const Job *job, const float *x, float *values, float *scale) {
  const int64_t inputs = job->matrix->inputs;
  if (job->activation == GATED_SILU) {
#pragma omp simd
    for (int64_t i = 0; i < inputs; i++) values[i] = silu(x[i]) * x[inputs + i];
    x = values;
  } else if (job->activation == ELU) {
#pragma omp simd
    for (int64_t i = 0; i < inputs; i++) values[i] = elu(x[i]);
    x = values;
  }
  *scale = job->eps > 0 ? 1 / sqrtf(sum_of_squares(x, inputs) / inputs + job->eps) : 1;
  if (!job->factors) return x;
#pragma omp simd
  for (int64_t i = 0; i < inputs; i++) values[i] = x[i] * job->factors[i];
  return values;
}

INLINE Row prepare_row(const Job *job, int64_t index, char *room) {
  const int64_t inputs = job->matrix->inputs, format = job->matrix->format;
  const int64_t padded = job->groups * GROUP;
  const float *x = job->x + index / job->windows * job->width + index % job->windows * job->hop;
  Row row = {.values = room};
  if (format == FLOAT32 || format == BFLOAT16) {
    row.values = activate(job, x, (float *)room, &row.scale);
    return row;
  }
  float buffer[padded];
  x = activate(job, x, buffer, &row.scale);
  if (format == MIXED8) {
    job->set->write_mixed((MixedGroup *)room, x, inputs / MIXED_GROUP);
    return row;
  }
  if (format == BFLOAT16_PAIRS) {
    uint16_t *rounded = (uint16_t *)room;
#pragma omp simd
    for (int64_t i = 0; i < inputs; i++) rounded[i] = bfloat16_of_float(x[i]);
    rounded[inputs] = 0;  // fills an odd row's last pair
    return row;
  }
  // With 16-bit weights it is the row's length that is bounded. Theirs is below 2^16, so by the
  // Cauchy-Schwarz inequality no product leaves 32 bits.
  const float size = format == INT16 ? sqrtf(sum_of_squares(x, inputs)) + 1e-15f : peak_of(x, inputs);
  const float steps = LARGEST / size;
  row.scale *= size / LARGEST;
  if (format == INT4 || (format == INT8 && job->set->has_digits_for_8_bits)) {
    memmove(buffer, x, inputs * sizeof *x);
    memset(buffer + inputs, 0, (padded - inputs) * sizeof *x);
    row.sums = (float *)(room + 2 * padded);
    job->set->write_digits((int8_t *)room, row.sums, buffer, steps, job->groups);
    return row;
  }
  int16_t *integers = (int16_t *)room;
#pragma omp simd
  for (int64_t i = 0; i < inputs; i++) integers[i] = bits_of_float(x[i] * steps + ROUNDER);
  for (int64_t i = inputs; i < padded; i++) integers[i] = 0;
  return row;
}

// Space for some rows, which their rooms follow.
static Row *allocate_rows(const Job *job, int64_t count) {
  Row *rows = malloc(count * (sizeof(Row) + job->room));
  if (!rows) abort();
  return rows;
}

static int64_t first_row(const Job *job, int64_t block) { return block * job->rows / job->blocks; }

// Takes a block's rows through one tile, in passes of nearly equal size.
static void run_tile(const Job *job, const Row *rows, int64_t block, int64_t tile) {
  const Matrix *matrix = job->matrix;
  const int64_t first = first_row(job, block), output = tile * 2 * matrix->lanes;
  const int count = first_row(job, block + 1) - first;
  const int most = matrix->format == INT4 ? job->set->most_4_bit_rows : job->set->most_rows;
  const int passes = (count + most - 1) / most, fewest = count / passes, fuller = count % passes;
  const int64_t share = matrix->tile_bytes / passes;
  Pass pass = {
      .tile = matrix->tiles + tile * matrix->tile_bytes,
      .inputs = matrix->inputs,
      .format = matrix->format,
      .bias = matrix->bias ? matrix->bias + output : NULL,
      .outputs = matrix->outputs,
      .outputs_left = matrix->outputs - output,
      .stride = (LINE + passes - 1) / passes,
  };
  pass.ahead = pass.tile + (passes > 1 ? matrix->tile_bytes : job->set->prefetch_bytes);
  for (int index = 0, done = 0; index < passes; index++, pass.ahead += share) {
    const int64_t offset = (first + done) * matrix->outputs + output;
    pass.rows = rows + done;
    pass.out = job->out + offset;
    pass.residual = job->residual ? job->residual + offset : NULL;
    job->set->run(&pass, fewest + (index < fuller));
    done += fewest + (index < fuller);
  }
}

// For many rows, as in a convolution: a thread prepares a block, and uses it while it is cached.
INLINE void block_task(const Job *job, int64_t block) {
  const int64_t first = first_row(job, block), count = first_row(job, block + 1) - first;
  Row *rows = allocate_rows(job, count);
  for (int64_t row = 0; row < count; row++)
    rows[row] = prepare_row(job, first + row, (char *)(rows + count) + row * job->room);
  for (int64_t tile = 0; tile < job->tiles; tile++) run_tile(job, rows, block, tile);
  free(rows);
}
FOR_EACH_CPU(block_task)

// For few rows: all are prepared first, and then each thread reads a part of the weights.
INLINE void row_task(const Job *job, int64_t row) {
  job->prepared[row] = prepare_row(job, row, (char *)(job->prepared + job->rows) + row * job->room);
}
FOR_EACH_CPU(row_task)

static void tile_task(const void *argument, int64_t task) {
  const Job *job = argument;
  const int64_t block = task / job->tiles;
  run_tile(job, job->prepared + first_row(job, block), block, task % job->tiles);
}

void multiply(float *out, const float *x, const Matrix *matrix, const float *factors,
              const float *residual, int64_t signals, int64_t width, int64_t windows, int64_t hop,
              int64_t activation, double eps, int64_t threads) {
  const InstructionSet *set = SET_FOR(matrix->lanes);
  Job job = {out, x, factors, residual, matrix, set, width, windows, hop, activation, eps};
  job.rows = signals * windows;
  job.blocks = (job.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
  job.tiles = (matrix->outputs - 1) / (2 * matrix->lanes) + 1;
  job.groups = (matrix->inputs + GROUP - 1) / GROUP;
  // The extra line keeps the rows out of each other's cache sets.
  if (matrix->format >= INT16) job.room = job.groups * (2 * GROUP + 4) + LINE;
  else if (factors || activation) job.room = job.groups * 4 * GROUP + LINE;
  if ((job.rows + 3) / 4 * job.tiles * matrix->tile_bytes <= SHARED_BYTES) threads = 1;

  if (job.blocks >= BLOCKS_FOR_A_THREAD * threads) {
    run_tasks(BEST(block_task), &job, job.blocks, threads);
  } else if (job.rows) {
    job.prepared = allocate_rows(&job, job.rows);
    run_tasks_in_order(BEST(row_task), &job, job.rows, job.room ? threads : 1);
    run_tasks_in_order(tile_task, &job, job.blocks * job.tiles, threads);
    free(job.prepared);
  }
}
