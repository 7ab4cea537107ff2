// Runs the C kernels for `emulated_arm.py`, as there is no Python for Arm to run them.
//
//     arm_driver LIBRARY MEMORY_FILE ADDRESS BYTES
//
// It maps the file at the address. Then it makes each call that it reads, and writes the result.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// On Arm, integers and floats are passed apart, and spare ones do no harm. So this fits any kernel.
typedef int64_t I;
typedef int (*Kernel)(double, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I);

// In place of torch's OpenMP runtime. One thread does all the tasks.
void GOMP_parallel(void (*work)(void *), void *argument, unsigned threads, unsigned flags) {
  work(argument);
}

int main(int count, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_NOW), *address = (void *)atol(arguments[3]);
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
  const int file = open(arguments[2], O_RDWR);
  if (mmap(address, atol(arguments[4]), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != address)
    return fprintf(stderr, "the memory cannot be mapped at its address\n"), 1;

  struct {
    char name[32];
    double number;
    I integers[18];
  } call;
  while (fread(&call, sizeof call, 1, stdin)) {
    const I *i = call.integers;
    const Kernel kernel = (Kernel)dlsym(library, call.name);
    printf("%d\n", kernel(call.number, i[0], i[1], i[2], i[3], i[4], i[5], i[6], i[7], i[8], i[9],
                          i[10], i[11], i[12], i[13], i[14], i[15], i[16], i[17]));
    fflush(stdout);
  }
}
