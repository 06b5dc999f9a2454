// Calls the functions of returned-memrefs.mlir, and counts the blocks that they leave allocated.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "libreturned.h"

static volatile int live;

void *__real_malloc(size_t);
void __real_free(void *);
void *__wrap_malloc(size_t bytes) { return live++, __real_malloc(bytes); }
void __wrap_free(void *block) { live -= block != NULL, __real_free(block); }

#define HOLDS(found, type, ...) \
  assert(!memcmp(found, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})) && live == 0)

int main(void) {
  float a[6] = {1, 2, 3, 4, 5, 6}, c[4], given[2], own[2], flat[6];
  product(a, a, c);
  HOLDS(c, float, 22, 28, 49, 64);

  views(a, given, own, flat);
  HOLDS(given, float, 2, 5);
  HOLDS(own, float, 4, 10);
  HOLDS(flat, float, 2, 4, 6, 8, 10, 12);

  int32_t cells[3];
  table(cells);
  HOLDS(cells, int32_t, 7, 8, 9);

  of_tensor(a, c);
  HOLDS(c, float, 2, 6, 12);

  int64_t numbers[4] = {-1, -1, -1, -1};
  count_to(3, numbers);
  HOLDS(numbers, int64_t, 0, 1, 2, -1);

  // MLIR's own entry point hands over the allocation itself.
  hopt_memref_2d_f32 left = {a, a, 0, {2, 3}, {3, 1}}, right = {a, a, 0, {3, 2}, {2, 1}}, result;
  _mlir_ciface_product(&result, &left, &right);
  assert(live == 1 && result.sizes[0] == 2 && result.aligned[3] == 64);
  free(result.allocated);
}
