#include <stdio.h>

#include "libnests.h"

int main(void) {
  float cells[257] = {0};
  add_one(cells, 100, cells + 100, 100);
  printf("apart: %g %g\n", cells[100], cells[199]);
  add_one(cells, 100, cells + 1, 100);
  printf("overlapping: %g %g\n", cells[1], cells[100]);

  // Each 1 is lost when it is added to the first cell, and kept when it is added to other ones.
  for (int at = 0; at < 256; at++) cells[at] = at == 0 ? 0x1p25f : 1;
  cells[256] = 0;
  total(cells, cells + 256);
  printf("the sum is %s\n", cells[256] == 0x1p25f ? "in order" : "reordered");
}
