/* Compares the functions of kernels.mlir with plain loops, on small integers. */
#include <stdio.h>

#include "libkernels.h"

enum { M = 45, N = 53, K = 71, LEADING = 80 };

int main(void) {
  static double a[M * K], b[N * LEADING], c[M * N];
  static float x[37 * 40], y[37 * 48];
  int wrong = 0;
  for (int at = 0; at < M * K; at++) a[at] = at % 7 - 3;
  for (int at = 0; at < N * LEADING; at++) b[at] = at % 11 - 5;
  for (int at = 0; at < 37 * 40; at++) x[at] = at % 13 - 6;

  dynamic(a, M, K, b, K, N, LEADING, c, M, N, 2);
  hopt_memref_2d_f64 A = {a, a, 0, {M, K}, {K, 1}}, B = {b, b, 0, {K, N}, {1, LEADING}};
  hopt_memref_2d_f64 C = {c, c, 0, {M, N}, {N, 1}};
  _mlir_ciface_dynamic(&A, &B, &C, 1);
  for (int at = 0; at < M * N; at++) {
    double sum = 0;
    for (int k = 0; k < K; k++) sum += a[at / N * K + k] * b[at % N * LEADING + k];
    wrong += c[at] != 3 * sum;
  }

  layer(x, y);
  for (int at = 0; at < 37 * 48; at++) {
    float sum = 0;
    for (int k = 0; k < 40; k++) sum += x[at / 48 * 40 + k];
    wrong += y[at] != sum / 2;
  }

  square(x, y);
  for (int at = 0; at < 81; at++) {
    float sum = 0;
    for (int k = 0; k < 9; k++) sum += x[at / 9 * 9 + k] * x[k * 9 + at % 9];
    wrong += y[at] != sum;
  }

  evens(x, 20, 10, y);
  for (int at = 0; at < 10; at++) wrong += x[at] != at - 6 || y[at] != 2 * x[2 * at];
  printf("%d wrong\n", wrong);
  return wrong != 0;
}
