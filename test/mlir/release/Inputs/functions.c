#include "functions.h"

void scaled(const double *A, int64_t A_size0, int64_t A_size1, const double *B, int64_t B_size0,
            int64_t B_stride0, double *C, int64_t C_size0, double alpha);
void _mlir_ciface_scaled(hopt_memref_2d_f64 *A, hopt_memref_2d_f64 *B, hopt_memref_2d_f64 *C, double alpha);
void square(const float *A, float *result);
int64_t hopt_main(const uint16_t *A, const uint16_t *B, float *C, int64_t count);

int main(void) {
  double a[] = {1, 2}, b[] = {1, 2, -9, 3, 4, -9}, c[] = {0, 0};
  scaled(a, 1, 2, b, 2, 3, c, 1, 2);
  hopt_memref_2d_f64 A = {a, a, 0, {1, 2}, {2, 1}}, B = {b, b, 0, {2, 2}, {3, 1}};
  hopt_memref_2d_f64 C = {.allocated = c, .aligned = c, .offset = 0, .sizes = {1, 2}, .strides = {2, 1}};
  _mlir_ciface_scaled(&A, &B, &C, 1);
  if (c[0] != 21 || c[1] != 30) return 1;

  float x[] = {1, 2, 3, 4}, y[4], sum = 1;
  square(x, y);
  if (y[0] != 7 || y[1] != 10 || y[2] != 15 || y[3] != 22) return 2;

  const uint16_t one_and_two[] = {0x3c00, 0x4000};
  return hopt_main(one_and_two, one_and_two, &sum, 5) == 5 && sum == 6 ? 0 : 3;
}
