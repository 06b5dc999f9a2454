/* Holds a product against plain loops. LEFT and RIGHT make factors of the cells, as its expression does. */
#include <stdlib.h>
#include <string.h>

#include "product.h"

enum { M = 7, N = 45, K = 131 };

static float widen(uint16_t bits) {
  uint32_t word = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

/* Integers are often at the ends of their type, where a narrow sum would saturate. */
static int draw(int bits) {
  if (IS_FLOAT) return (int[]){0x3f80, 0xc000, 0x4040, 0, 0x3f00}[rand() % 5];
  return (int[]){rand(), -1, 1 << (bits - 1), (1 << (bits - 1)) - 1}[rand() % 4];
}

int main(void) {
  static A_CELL a[M * K];
  static B_CELL b[K * N], packed[PRODUCT_PACK_B_CELLS];
  static C_CELL c[M * N];
  for (int at = 0; at < M * K; at++) a[at] = draw(8 * sizeof *a);
  for (int at = 0; at < K * N; at++) b[at] = draw(8 * sizeof *b);
  product_pack_B(b, packed);
  product(a, packed, c);
  for (int at = 0; at < M * N; at++) {
    double sum = 0;
    for (int k = 0; k < K; k++) sum += (double)LEFT(a[at / N * K + k]) * RIGHT(b[k * N + at % N]);
    if (IS_FLOAT ? c[at] != sum : c[at] != (int32_t)(int64_t)sum) return 1;
  }
  return 0;
}
