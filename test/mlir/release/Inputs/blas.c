#include "blas.h"

void sgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k, const float *alpha,
            const float *a, const int *lda, const float *b, const int *ldb, const float *beta, float *c,
            const int *ldc);
void dgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k, const double *alpha,
            const double *a, const int *lda, const double *b, const int *ldb, const double *beta, double *c,
            const int *ldc);
void cblas_sgemm(int, int, int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *,
                 int);

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };

int main(void) {
  const int two = 2;
  float x[] = {1, 2, 3, 4}, y[4] = {0}, unit = 1;
  double a[] = {1, 2, 3, 4}, c[4] = {0}, one = 1;
  sgemm_("N", "N", &two, &two, &two, &unit, x, &two, x, &two, &unit, y, &two);
  dgemm_("N", "N", &two, &two, &two, &one, a, &two, a, &two, &one, c, &two);
  cblas_sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, 2, 2, 2, 1, x, 2, x, 2, 1, y, 2);
  cblas_dgemm(ROW_MAJOR, PLAIN, TRANSPOSED, 2, 2, 2, 1, a, 2, a, 2, 1, c, 2);
  const double expected[] = {12, 21, 26, 47};
  for (int at = 0; at < 4; at++)
    if (y[at] != expected[at] || c[at] != expected[at]) return 1;
  return 0;
}
