/* Gives A a leading dimension that is too small. */
#include "libhoptblas.h"

void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double,
                 double *, int);

int main(int count, char **arguments) {
  double a[4] = {0}, c[4], one = 1;
  int two = 2, small = 1;
  if (count > 1) dgemm_("n", "t", &two, &two, &two, &one, a, &small, a, &two, &one, c, &two);
  cblas_dgemm(101, 111, 111, 2, 2, 2, 1, a, small, a, 2, 0, c, 2);
  return 0;
}
