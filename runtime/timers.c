/* Clocks. Both are monotonic, so only differences mean anything. */
#include <stdio.h>
#include <time.h>

#include "runtime.h"

int64_t _mlir_ciface_nanoTime(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t nanoTime(void) { return _mlir_ciface_nanoTime(); }

/* In seconds. */
double rtclock(void) { return (double)nanoTime() * 1e-9; }

void printFlops(double flops) { fprintf(stderr, "%f GFLOPS\n", flops * 1e-9); }

const struct hopt_symbol hopt_timer_symbols[] = {
    HOPT_SYMBOL(_mlir_ciface_nanoTime), HOPT_SYMBOL(nanoTime), HOPT_SYMBOL(rtclock),
    HOPT_SYMBOL(printFlops), {0}};
