/* A library that has handlers of its own, and makes two bad calls. */
#include <stdio.h>

#include "libhoptblas.h"

void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double,
                 double *, int);

void xerbla_(const char *name, const int *position) { printf("%.5s %d\n", name, *position); }

void cblas_xerbla(int position, const char *name, const char *details, ...) { printf("%s %d\n", name, position); }

void call_badly(void) {
  double a[4] = {0}, c[4], one = 1;
  int two = 2, small = 1;
  dgemm_("n", "t", &two, &two, &two, &one, a, &small, a, &two, &one, c, &two);
  cblas_dgemm(101, 111, 111, 2, 2, 2, 1, a, small, a, 2, 0, c, 2);
}
