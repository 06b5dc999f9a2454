/* Calls a kernel from C.
 *
 *   hopt build --matmul '?x4x3' --beta 0 -o libmatmul.a
 *   cc -I . multiply.c libmatmul.a -o multiply && ./multiply */
#include <stdio.h>

#include "libmatmul.h"

int main(void) {
  const float a[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const float b[3][4] = {{1, 0, 0, 1}, {0, 1, 0, 1}, {0, 0, 1, 1}};
  float c[2][4];
  matmul(2, &a[0][0], &b[0][0], &c[0][0]);
  for (int row = 0; row < 2; row++) {
    printf("%g %g %g %g\n", c[row][0], c[row][1], c[row][2], c[row][3]);
  }
  return 0;
}
