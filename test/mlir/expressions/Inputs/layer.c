#include "liblayer.h"

int main(void) {
  float x[9][3], w[3][20], packed[LAYER_PACK_W_CELLS], y[9][20];
  for (int k = 0; k < 3; k++) {
    for (int i = 0; i < 9; i++) x[i][k] = i + k;
    for (int j = 0; j < 20; j++) w[k][j] = j * k;
  }
  layer_pack_w(w[0], packed);
  layer(x[0], packed, y[0]);
  for (int i = 0; i < 9; i++)
    for (int j = 0; j < 20; j++)
      if (y[i][j] != (3 * i + 5) * j) return 1;
  return 0;
}
