#include "buffers.h"

int main(void) {
  static float ones[256 * 256], c[128 * 256];
  for (int at = 0; at < 256 * 256; at++) ones[at] = 1;
  twice(ones, ones, c, ones, 8, c + 8 * 32, 8);
  large(ones, ones, c);
  return c[0] != 96 + 256 || c[128 * 256 - 1] != 256;
}
