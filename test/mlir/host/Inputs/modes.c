/* Prints what a library of modes.mlir makes of subnormals, and checks that it leaves the modes alone. */
#include <assert.h>
#include <fenv.h>
#include <stdio.h>

#include "modes.h"

static float a[128 * 256], b[256 * 256], c[128 * 256];

static int flushes(void) {
  volatile float tiny = 1e-40f;
  return tiny * 1e20f == 0;
}

static void set_flushing(void) {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  __asm__ volatile("msr fpcr, %0" : : "r"(1L << 24));
#endif
}

int main(void) {
  for (int at = 0; at < 128 * 256; at++) a[at] = 1e20f;
  for (int at = 0; at < 256 * 256; at++) b[at] = 1e-40f;
  product(a, b, c);
  int zeros = 0;
  for (int at = 0; at < 128 * 256; at++) zeros += c[at] == 0;
  printf("%d zeros; read as zero: %d; written as zero: %d\n", zeros, scaled(1e-310, 1e100) == 0,
         scaled(1e-300, 1e-10) == 0);
  assert(!flushes());
#ifdef _OPENMP
#pragma omp parallel num_threads(2)
  assert(!flushes());
#endif

  /* A subnormal f16 is a normal f32. */
  const uint16_t one = 0x3c00, least[8] = {1};
  halves(&one, least, c);
  assert(c[0] == 0x1p-24f);

  fesetround(FE_UPWARD);
  feclearexcept(FE_ALL_EXCEPT);
  scaled(1e300, 1e300);
  assert(fegetround() == FE_UPWARD && fetestexcept(FE_OVERFLOW));
  set_flushing();
  product(a, b, c);
  assert(flushes());
  return 0;
}
