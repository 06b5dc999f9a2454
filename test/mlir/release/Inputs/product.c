#include "product.h"

void product(int64_t m, const int8_t *A, const int8_t *B, int32_t *C);

int main(void) {
  const int8_t a[] = {1, 2, 3}, by_columns[] = {1, 0, 1, 0, 100, 0};
  int32_t c[] = {1, 1};
  product(1, a, by_columns, c);
  return c[0] != 11 || c[1] != 403;
}
