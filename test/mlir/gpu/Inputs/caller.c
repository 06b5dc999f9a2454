#include <stdio.h>

#include "libnorm.h"
#include "libproduct.h"

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(float **, size_t);

static float *allocate(size_t bytes) {
  float *start;
  cuMemAlloc_v2(&start, bytes);
  return start;
}

int main(void) {
  void *context, *stream = (void *)5;
  if (cuInit(0) != 0) {
    return printf("status %d\n", product(NULL, NULL, NULL, stream)) < 0;
  }
  cuDevicePrimaryCtxRetain(&context, 100);
  cuCtxSetCurrent(context);
  float *a = allocate(8 * 24 * 4), *b = allocate(24 * 16 * 4), *c = allocate(8 * 16 * 4);
  printf("status %d\n", product(a, b, c, stream));
  printf("status %d\n", product(a, b, c, NULL));
  printf("status %d\n", product(a + 1, b, c, stream));
  float *x = allocate(256 * 1000 * 4), *n = allocate(4);
  printf("status %d\n", norm(x, n, stream));
  printf("status %d\n", norm_in_workspace(allocate(NORM_WORKSPACE_BYTES), x, n, stream));
}
