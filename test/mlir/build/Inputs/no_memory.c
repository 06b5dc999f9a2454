/* Multiplies while every malloc fails, in each pair of transpositions. */
#include <stddef.h>

#include "libhoptblas.h"

enum { M = 150, N = 301, K = 290, LEADING = 310 };

void *__libc_malloc(size_t bytes);
static int is_failing, failures;

void *malloc(size_t bytes) {
  failures += is_failing;
  return is_failing ? NULL : __libc_malloc(bytes);
}

static double a[LEADING * LEADING], b[LEADING * LEADING], c[LEADING * LEADING];

static double cell(const double *matrix, char op, int row, int column) {
  return op == 'N' ? matrix[row + column * LEADING] : matrix[column + row * LEADING];
}

int main(void) {
  const int m = M, n = N, k = K, leading = LEADING;
  const double alpha = 2, beta = 3;
  for (int at = 0; at < LEADING * LEADING; at++) a[at] = at % 7 - 3, b[at] = at % 11 - 5;
  for (const char *op_a = "NT"; *op_a; op_a++)
    for (const char *op_b = "NT"; *op_b; op_b++) {
      for (int at = 0; at < LEADING * LEADING; at++) c[at] = 1;
      is_failing = 1, failures = 0;
      dgemm_(op_a, op_b, &m, &n, &k, &alpha, a, &leading, b, &leading, &beta, c, &leading);
      is_failing = 0;
      /* All of a call's buffers come in one allocation. */
      if (failures != 1) return 1;
      for (int i = 0; i < LEADING; i++)
        for (int j = 0; j < LEADING; j++) {
          double sum = 0;
          for (int p = 0; p < K; p++) sum += cell(a, *op_a, i, p) * cell(b, *op_b, p, j);
          if (c[i + j * LEADING] != (i < M && j < N ? alpha * sum + beta : 1)) return 2;
        }
    }
  return 0;
}
