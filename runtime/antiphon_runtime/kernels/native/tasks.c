// Shares tasks out among the threads of the OpenMP runtime that torch has loaded.
//
// `#pragma omp parallel` would tie the kernels to their compiler's runtime. With clang that is not
// torch's, and two pools of spinning threads would fight over the cores. So this calls the one
// entry point that the runtimes of GCC, LLVM and Intel all have.
#include "tasks.h"

#include <stdatomic.h>
#include <stdbool.h>

#define SHORTEST_RUN 4  // tasks

void GOMP_parallel(void (*work)(void *), void *argument, unsigned threads, unsigned flags);

// Raise it, here and in `__init__.py`, whenever a kernel's arguments or layouts change. An editable
// installation would otherwise go on calling its old build, and crash.
int interface_version(void) { return 4; }

typedef struct {
  Task task;
  const void *job;
  int64_t count, threads;
  bool in_order;
  _Atomic int64_t next;
} Queue;

// Runs get shorter as the queue empties, so that the threads finish together.
static int64_t run_length(Queue *queue) {
  if (!queue->in_order) return 1;
  const int64_t share = (queue->count - queue->next) / (2 * queue->threads);
  return share > SHORTEST_RUN ? share : SHORTEST_RUN;
}

static void work(void *argument) {
  Queue *queue = argument;
  for (;;) {
    const int64_t length = run_length(queue), first = atomic_fetch_add(&queue->next, length);
    for (int64_t index = first; index < first + length; index++) {
      if (index >= queue->count) return;
      queue->task(queue->job, index);
    }
  }
}

static void run(Queue *queue) {
  if (queue->threads > 1 && queue->count > 1) GOMP_parallel(work, queue, queue->threads, 0);
  else work(queue);
}

void run_tasks(Task task, const void *job, int64_t count, int64_t threads) {
  run(&(Queue){task, job, count, threads, .in_order = false});
}

void run_tasks_in_order(Task task, const void *job, int64_t count, int64_t threads) {
  run(&(Queue){task, job, count, threads, .in_order = true});
}
