#include "layer.h"

void layer(const float *x, const float *w, const float *bias, float *y);
void layer_pack_w(const float *given, float *packed);

int main(void) {
  static float x[9 * 30], w[30 * 20], packed[LAYER_PACK_W_CELLS], bias[20], y[9 * 20];
  for (int at = 0; at < 9 * 30; at++) x[at] = at / 30;
  for (int at = 0; at < 30 * 20; at++) w[at] = at % 20;
  for (int j = 0; j < 20; j++) bias[j] = -100;
  layer_pack_w(w, packed);
  layer(x, packed, bias, y);
  for (int at = 0; at < 9 * 20; at++) {
    int sum = 30 * (at / 20) * (at % 20) - 100;
    if (y[at] != (sum > 0 ? sum : 0)) return 1;
  }
  return 0;
}
