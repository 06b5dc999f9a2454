/* Calls a kernel through its C interface, and exits with 1 if the result is wrong. */
#include <stdint.h>

enum { M = 23, N = 29, K = 31 };

struct matrix {
  double *allocated, *data;
  int64_t offset, sizes[2], strides[2];
};

void _mlir_ciface_product(struct matrix *a, struct matrix *b, struct matrix *c);

static double a[M * K], b[K * N], c[M * N];

#define MATRIX(cells, rows, columns) &(struct matrix){cells, cells, 0, {rows, columns}, {columns, 1}}

int main(void) {
  for (int at = 0; at < M * K; at++) a[at] = at % 7 - 3;
  for (int at = 0; at < K * N; at++) b[at] = at % 5 - 1;
  _mlir_ciface_product(MATRIX(a, M, K), MATRIX(b, K, N), MATRIX(c, M, N));
  for (int i = 0; i < M; i++)
    for (int j = 0; j < N; j++) {
      for (int k = 0; k < K; k++) c[i * N + j] -= a[i * K + k] * b[k * N + j];
      if (c[i * N + j] != 0) return 1;
    }
  return 0;
}
