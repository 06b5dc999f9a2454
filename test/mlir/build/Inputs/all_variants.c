/* Goes through each variant of the kernels, with an infinity that must raise no flag. */
#include <fenv.h>
#include <math.h>

#include "libhoptblas.h"

#define CALLS(routine, type)                                                                 \
  for (int side = 0; side < 2; side++) {                                                     \
    static type inputs[2][130 * 130], c[130 * 130];                                          \
    const type two = 2;                                                                      \
    for (int at = 0; at < 130 * 130; at++) inputs[0][at] = inputs[1][at] = c[at] = 1;        \
    inputs[side][0] = INFINITY;                                                              \
    routine(a, b, m, n, k, &two, inputs[0], &most, inputs[1], &most, &two, c, &most);        \
    if (!isinf(c[0]) || (*m > 1 && *n > 1 && c[most + 1] != 2 * *k + 2)) return 1;           \
  }

int main(void) {
  static const int sizes[] = {1, 2, 3, 5, 8, 13, 33, 130, 0}, most = 130;
  feclearexcept(FE_ALL_EXCEPT);
  for (const char *a = "NT"; *a; a++)
    for (const char *b = "NT"; *b; b++)
      for (const int *m = sizes; *m; m++)
        for (const int *n = sizes; *n; n++)
          for (const int *k = sizes; *k; k++) {
            CALLS(sgemm_, float)
            CALLS(dgemm_, double)
          }
  return fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
}
